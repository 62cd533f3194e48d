//! Opens the database and brings its schema up to date.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::errno::Errno;
use nix::sys::stat::{Mode, SFlag, mknod};
use rusqlite::{Connection, TransactionBehavior};

use super::{lock_file, private_dir};
use crate::tasks::lock;

/// The schema version is the number of these that have run, so add to the end and never edit a
/// released one.
#[rustfmt::skip]
const MIGRATIONS: &[&str] = &[
    include_str!("migrations/001_history.sql"),
    include_str!("migrations/002_ledger.sql"),
    include_str!("migrations/003_oauth.sql"),
    include_str!("migrations/004_chat.sql"),
    include_str!("migrations/005_commands.sql"),
];

const FILE_NAME: &str = "state.db";

/// Without it, a write fails at once while another server is writing.
const BUSY_TIMEOUT: Duration = Duration::from_secs(10);

/// A handle on the state directory and its database. Clones share one connection.
#[derive(Clone, Debug)]
pub struct Store {
    dir: Arc<Path>,
    connection: Arc<Mutex<Connection>>,
}

impl Store {
    pub fn open(state_dir: &Path) -> Result<Self> {
        private_dir(state_dir)?;
        let dir = std::path::absolute(state_dir)?;
        // SQLite does not wait for a rival while it switches to WAL mode, so the lock covers more
        // than migrations.
        let _opening = lock_file(&dir.join("state.lock"))?;
        let path: PathBuf = dir.join(FILE_NAME);
        let connection = connect(&path)
            .with_context(|| format!("cannot open the database {}", path.display()))?;
        Ok(Self { dir: dir.into(), connection: Arc::new(Mutex::new(connection)) })
    }

    /// Runs `work` with the connection to itself. `Connection::transaction` takes the write lock at
    /// its start.
    pub fn with<T>(&self, work: impl FnOnce(&mut Connection) -> rusqlite::Result<T>) -> Result<T> {
        // A transaction rolls back as a panic unwinds, so a poisoned connection is still sound.
        let mut connection = lock(&self.connection);
        work(&mut connection).with_context(|| {
            format!("cannot use the database {}", self.dir.join(FILE_NAME).display())
        })
    }

    /// Makes what has been committed outlast a power cut. SQLite holds no lock on its log's file.
    pub fn flush(&self) -> Result<()> {
        Ok(fs_err::File::open(self.dir.join(format!("{FILE_NAME}-wal")))?.sync_data()?)
    }

    /// A new connection that only reads. It waits for nobody, and sees damage that the shared
    /// one's cache would hide.
    pub fn reader(&self) -> rusqlite::Result<Connection> {
        let flags = rusqlite::OpenFlags::SQLITE_OPEN_READ_ONLY;
        let connection = Connection::open_with_flags(self.dir.join(FILE_NAME), flags)?;
        connection.busy_timeout(Duration::ZERO)?;
        Ok(connection)
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }
}

fn connect(path: &Path) -> Result<Connection> {
    // SQLite would use mode 0644. Opening the file here instead would drop this process's locks on
    // it at the close.
    match mknod(path, SFlag::S_IFREG, Mode::S_IRUSR | Mode::S_IWUSR, 0) {
        Ok(()) | Err(Errno::EEXIST) => {}
        Err(errno) => return Err(errno.into()),
    }
    let mut connection = Connection::open(path)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    connection.set_transaction_behavior(TransactionBehavior::Immediate);
    connection.set_prepared_statement_cache_capacity(64);
    let version =
        connection.pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0))? as usize;
    ensure!(
        version <= MIGRATIONS.len(),
        "a newer notioncode wrote it (schema {version}; this one knows {}); upgrade, or set \
         OPENCODE_MCP_STATE_DIR to another folder",
        MIGRATIONS.len()
    );
    connection.execute_batch(
        "PRAGMA synchronous = NORMAL; PRAGMA journal_mode = WAL; PRAGMA foreign_keys = ON;
         PRAGMA journal_size_limit = 8388608;",
    )?;
    if version < MIGRATIONS.len() {
        let transaction = connection.transaction()?;
        for migration in &MIGRATIONS[version..] {
            transaction.execute_batch(migration)?;
        }
        transaction.pragma_update(None, "user_version", MIGRATIONS.len() as u32)?;
        transaction.commit()?;
    }
    Ok(connection)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;

    #[test]
    fn racing_openers_share_one_private_database() -> Result<()> {
        let parent = tempfile::tempdir()?;
        let state = parent.path().join("state");
        let open_and_write = |number: u32| {
            let store = Store::open(&state)?;
            store.with(|database| {
                database.execute_batch(&format!("CREATE TABLE opener_{number} (value)"))
            })
        };
        std::thread::scope(|scope| {
            let openers: Vec<_> =
                (0..20).map(|number| scope.spawn(move || open_and_write(number))).collect();
            openers.into_iter().try_for_each(|opener| opener.join().unwrap())
        })?;
        let store = Store::open(&state)?;
        let query = "SELECT count(*) FROM sqlite_schema WHERE name LIKE 'opener%'";
        let count: u32 = store.with(|database| database.query_row(query, [], |row| row.get(0)))?;
        assert_eq!(count, 20);
        assert_eq!(state.metadata()?.mode() & 0o777, 0o700);
        for file in state.read_dir()? {
            assert_eq!(file?.metadata()?.mode() & 0o777, 0o600);
        }
        Ok(())
    }

    #[test]
    fn a_newer_schema_is_refused() -> Result<()> {
        let state = tempfile::tempdir()?;
        Store::open(state.path())?
            .with(|database| database.pragma_update(None, "user_version", 999))?;
        let message = format!("{:#}", Store::open(state.path()).unwrap_err());
        assert!(message.contains("a newer notioncode wrote it (schema 999"), "{message}");
        Ok(())
    }
}
