//! Lends connections. One is enough until its user has to wait for another program's lock; then
//! others get their own, on which they can still read.

use std::ops::{Deref, DerefMut};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use rusqlite::Connection;

use crate::tasks::lock;

/// Writers take turns faster here than in SQLite, which polls for its lock.
const PATIENCE: Duration = Duration::from_millis(20);
/// Each has two descriptors.
const MAX_LENT: usize = 96;

#[derive(Debug)]
pub struct Pool {
    stock: Mutex<Stock>,
    returned: Condvar,
}

#[derive(Debug)]
struct Stock {
    idle: Option<Connection>,
    lent: usize,
}

pub struct Loan<'a> {
    pool: &'a Pool,
    connection: Option<Connection>,
}

impl Pool {
    pub fn new(connection: Connection) -> Self {
        let stock = Mutex::new(Stock { idle: Some(connection), lent: 0 });
        Self { stock, returned: Condvar::new() }
    }

    pub fn lend(
        &self,
        connect: impl FnOnce() -> rusqlite::Result<Connection>,
    ) -> rusqlite::Result<Loan<'_>> {
        let is_empty = |stock: &mut Stock| stock.idle.is_none();
        let waited = self.returned.wait_timeout_while(lock(&self.stock), PATIENCE, is_empty);
        let (stock, _) = waited.unwrap_or_else(PoisonError::into_inner);
        let waited = self.returned.wait_while(stock, |stock| stock.lent == MAX_LENT);
        let mut stock = waited.unwrap_or_else(PoisonError::into_inner);
        stock.lent += 1;
        let mut loan = Loan { pool: self, connection: stock.idle.take() };
        drop(stock);
        if loan.connection.is_none() {
            loan.connection = Some(connect()?);
        }
        Ok(loan)
    }
}

impl Deref for Loan<'_> {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        self.connection.as_ref().expect("a loan has its connection until it is dropped")
    }
}

impl DerefMut for Loan<'_> {
    fn deref_mut(&mut self) -> &mut Connection {
        self.connection.as_mut().expect("a loan has its connection until it is dropped")
    }
}

impl Drop for Loan<'_> {
    /// A transaction rolls back as a panic unwinds, so the connection is sound even then.
    fn drop(&mut self) {
        let mut stock = lock(&self.pool.stock);
        stock.lent -= 1;
        if stock.idle.is_none() {
            stock.idle = self.connection.take();
        }
        self.pool.returned.notify_one();
    }
}
