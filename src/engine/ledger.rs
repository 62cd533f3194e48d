//! What must stay true across restarts: which root an `env_id` means, and which turns have been
//! used.

use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rusqlite::{Connection, OptionalExtension, params};
use sha2::{Digest, Sha256};

use crate::refusal::Refusal;
use crate::scope::Scope;
use crate::store::Store;
use crate::tasks::lock;

/// At a turn a minute, day and night, this is two years. The oldest go first.
const REMEMBERED: i64 = 1_000_000;
const MAX_UNWRITTEN: usize = 1024;
/// How long a call waits for its turn to be written down.
const PATIENCE: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_millis(5);

/// The turns that have been used. It runs on the OS thread that serves every request, so it never
/// waits for the database: it has a connection of its own, on which a read cannot block and a
/// blocked write is tried again later.
#[derive(Debug)]
pub struct UsedTurns {
    store: Store,
    unwritten: Mutex<Vec<Vec<u8>>>,
}

/// Whether `env_id` means `root`, which it does from now on if it is new.
pub fn bind(store: &Store, env_id: &str, root: &Path) -> Result<bool> {
    let id = digest(&[env_id.as_bytes()]);
    let root = digest(&[root.as_os_str().as_encoded_bytes()]);
    store.with(|database| {
        let compare = |database: &Connection| {
            let query = "SELECT root = ? FROM environments WHERE id = ?";
            database.query_row(query, params![root, id], |row| row.get(0))
        };
        // A renewal only reads, so it works while another program holds the write lock.
        if let Some(is_same) = compare(database).optional()? {
            return Ok(is_same);
        }
        let add = "INSERT OR IGNORE INTO environments (id, root) VALUES (?, ?)";
        database.execute(add, params![id, root])?;
        let forget =
            "DELETE FROM environments WHERE number <= (SELECT max(number) FROM environments) - ?";
        database.execute(forget, [REMEMBERED])?;
        compare(database)
    })
}

impl UsedTurns {
    pub fn open(state_dir: &Path) -> Result<Self> {
        let store = Store::open(state_dir)?;
        store.with(|database| database.busy_timeout(Duration::ZERO))?;
        Ok(Self { store, unwritten: Mutex::default() })
    }

    /// Marks the turn as used. `false` if it was already.
    pub fn spend(&self, scope: &Scope) -> Result<bool, Refusal> {
        let (id, mut unwritten) = (turn_digest(scope), lock(&self.unwritten));
        let known = "SELECT 1 FROM turns WHERE id = ?";
        if unwritten.contains(&id)
            || self.store.with(|database| database.prepare_cached(known)?.exists([&id]))?
        {
            return Ok(false);
        }
        if unwritten.len() >= MAX_UNWRITTEN {
            let advice = "turns cannot be recorded; free some disk space, or end the program that \
                holds state.db";
            return Err(Refusal::Limit(advice.to_owned()));
        }
        unwritten.push(id);
        drop(unwritten);
        let _ = self.write();
        Ok(true)
    }

    /// Waits until the turn is written down.
    pub async fn written(&self, scope: &Scope) -> Result<()> {
        let waits = |unwritten: &[Vec<u8>]| {
            !unwritten.is_empty() && unwritten.contains(&turn_digest(scope))
        };
        let advice =
            "This call was not started, because its turn cannot be recorded. Call again later";
        self.write_while(waits).await.context(advice)
    }

    pub async fn flush(&self) -> Result<()> {
        self.write_while(|unwritten| !unwritten.is_empty()).await
    }

    /// One attempt.
    pub fn write(&self) -> Result<()> {
        let mut unwritten = lock(&self.unwritten);
        if unwritten.is_empty() {
            return Ok(());
        }
        self.store.with(|database| {
            let transaction = database.transaction()?;
            for id in unwritten.iter() {
                transaction
                    .prepare_cached("INSERT OR IGNORE INTO turns (id) VALUES (?)")?
                    .execute([id])?;
            }
            let forget = "DELETE FROM turns WHERE number <= (SELECT max(number) FROM turns) - ?";
            transaction.prepare_cached(forget)?.execute([REMEMBERED])?;
            transaction.commit()
        })?;
        unwritten.clear();
        Ok(())
    }

    async fn write_while(&self, waits: impl Fn(&[Vec<u8>]) -> bool) -> Result<()> {
        let started = Instant::now();
        while waits(&lock(&self.unwritten)) {
            match self.write() {
                Err(_) if started.elapsed() < PATIENCE => tokio::time::sleep(RETRY).await,
                outcome => return outcome,
            }
        }
        Ok(())
    }
}

fn turn_digest(scope: &Scope) -> Vec<u8> {
    digest(&[&scope.env_id, &scope.thread_id, &scope.turn_id].map(|id| id.as_bytes()))
}

/// Hashes keep the rows small, whatever the length of an id.
fn digest(parts: &[&[u8]]) -> Vec<u8> {
    Sha256::digest(parts.join(&0))[..16].to_vec()
}
