//! Opens the database and brings its schema up to date.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nix::errno::Errno;
use nix::sys::stat::{Mode, SFlag, mknod};
use rusqlite::{Connection, OpenFlags, TransactionBehavior};

use super::pool::Pool;
use super::{lock_file, private_dir};

/// The schema version is the number of these that have run, so add to the end and never edit a
/// released one.
#[rustfmt::skip]
const MIGRATIONS: &[&str] = &[
    include_str!("migrations/001_history.sql"),
    include_str!("migrations/002_ledger.sql"),
    include_str!("migrations/003_oauth.sql"),
    include_str!("migrations/004_chat.sql"),
    include_str!("migrations/005_commands.sql"),
    include_str!("migrations/006_console.sql"),
    include_str!("migrations/007_shares.sql"),
    include_str!("migrations/008_knowledge.sql"),
];

const FILE_NAME: &str = "state.db";

/// Without it, a write fails at once while another server is writing.
const BUSY_TIMEOUT: Duration = Duration::from_secs(10);

/// A handle on the state directory and its database. Clones share its connections.
#[derive(Clone, Debug)]
pub struct Store {
    dir: Arc<Path>,
    pool: Arc<Pool>,
}

impl Store {
    pub fn open(state_dir: &Path) -> Result<Self> {
        private_dir(state_dir)?;
        let dir = std::path::absolute(state_dir)?;
        // SQLite does not wait for a rival while it switches to WAL mode, so the lock covers more
        // than migrations.
        let _opening = lock_file(&dir.join("state.lock"))?;
        let path: PathBuf = dir.join(FILE_NAME);
        let connection = create_or_upgrade(&path).with_context(|| {
            format!("cannot open the database {} (try `notioncode doctor`)", path.display())
        })?;
        Ok(Self { dir: dir.into(), pool: Arc::new(Pool::new(connection)) })
    }

    /// Reads the whole database, and changes nothing. Returns whether there is one.
    pub fn check(state_dir: &Path) -> Result<bool> {
        let path = state_dir.join(FILE_NAME);
        if !path.exists() {
            return Ok(false);
        }
        let unusable = || format!("cannot use {}", path.display());
        match find_damage(&path) {
            Ok(None) => Ok(true),
            Ok(Some(damage)) => bail!(
                "{} is damaged ({damage}); stop every notioncode server, then move {FILE_NAME}, \
                 {FILE_NAME}-wal and {FILE_NAME}-shm to another folder. A new one starts with no \
                 undo history, OAuth grants or links to Notion's chats",
                path.display()
            ),
            Err(error) => Err(error.context(unusable())),
        }
    }

    /// Runs `work` with a connection to itself. `Connection::transaction` takes the write lock at
    /// its start.
    pub fn with<T>(&self, work: impl FnOnce(&mut Connection) -> rusqlite::Result<T>) -> Result<T> {
        let path = || self.dir.join(FILE_NAME);
        let loan = self.pool.lend(|| connect(&path()));
        loan.and_then(|mut connection| work(&mut connection))
            .with_context(|| format!("cannot use the database {}", path().display()))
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

fn connect(path: &Path) -> rusqlite::Result<Connection> {
    let flags = OpenFlags::default() - OpenFlags::SQLITE_OPEN_CREATE;
    let mut connection = Connection::open_with_flags(path, flags)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    connection.set_transaction_behavior(TransactionBehavior::Immediate);
    connection.set_prepared_statement_cache_capacity(64);
    connection.execute_batch(
        "PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON;
         PRAGMA journal_size_limit = 8388608;",
    )?;
    Ok(connection)
}

fn create_or_upgrade(path: &Path) -> Result<Connection> {
    // SQLite would use mode 0644. Opening the file here instead would drop this process's locks on
    // it at the close.
    match mknod(path, SFlag::S_IFREG, Mode::S_IRUSR | Mode::S_IWUSR, 0) {
        Ok(()) | Err(Errno::EEXIST) => {}
        Err(errno) => return Err(errno.into()),
    }
    let mut connection = connect(path)?;
    let version = schema_version(&connection)?;
    connection.execute_batch("PRAGMA journal_mode = WAL")?;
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

fn schema_version(connection: &Connection) -> Result<usize> {
    let version =
        connection.pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0))? as usize;
    ensure!(
        version <= MIGRATIONS.len(),
        "a newer notioncode wrote it (schema {version}; this one knows {}); upgrade, or set \
         OPENCODE_MCP_STATE_DIR to another folder",
        MIGRATIONS.len()
    );
    Ok(version)
}

/// An error means that it could not be examined.
fn find_damage(path: &Path) -> Result<Option<String>> {
    use rusqlite::ErrorCode::{CannotOpen, DatabaseBusy, ReadOnly};
    let error = match examine(path) {
        Ok(damage) => return Ok(damage),
        Err(error) => error.downcast::<rusqlite::Error>()?,
    };
    match error.sqlite_error_code() {
        Some(CannotOpen | ReadOnly) => bail!("{error}; make it a file that you can read and write"),
        Some(DatabaseBusy) => bail!("{error}; end the program that holds it"),
        _ => Ok(Some(error.to_string())),
    }
}

fn examine(path: &Path) -> Result<Option<String>> {
    let mut connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    let snapshot = connection.transaction()?;
    let version = schema_version(&snapshot)?;
    let verdict: String = snapshot.query_row("PRAGMA integrity_check(1)", [], |row| row.get(0))?;
    if verdict != "ok" {
        return Ok(verdict.lines().last().map(str::to_owned));
    }
    let model = Connection::open_in_memory()?;
    model.execute_batch(&MIGRATIONS[..version].concat())?;
    let found = columns(&snapshot)?;
    if version == 0 && !found.is_empty() {
        return Ok(Some("it has tables and no schema version".to_owned()));
    }
    let missing = columns(&model)?.into_iter().find(|column| !found.contains(column));
    Ok(missing.map(|column| format!("{column} is missing")))
}

/// Each as `table.column`.
fn columns(connection: &Connection) -> rusqlite::Result<Vec<String>> {
    let query = "SELECT tables.name || '.' || columns.name
                 FROM sqlite_schema AS tables, pragma_table_info(tables.name) AS columns";
    connection.prepare(query)?.query_map([], |row| row.get(0))?.collect()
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
