//! The handle on one project, and the names of what acts on it.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use anyhow::Result;
use jiff::Timestamp;
use rusqlite::Row;
use serde::Serialize;
use sha2::{Digest, Sha256};

use crate::store::Store;

/// The turn id of standalone mode. It never ends, so an undo of it stops at a pause in the work.
pub const STANDALONE_TURN: &str = "standalone";

/// One project, as one instance sees it.
#[derive(Clone, Debug)]
pub struct Workspace {
    pub(super) store: Store,
    pub(super) instance: String,
    pub(super) root: PathBuf,
    pub(super) project: i64,
    /// How many entries have been recorded.
    pub(super) recorded: Arc<AtomicUsize>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, serde::Deserialize)]
pub struct JobRef {
    pub job_id: String,
    pub env_id: String,
    pub thread_id: String,
    pub turn_id: String,
}

impl JobRef {
    pub(super) fn from_row(row: &Row) -> rusqlite::Result<Self> {
        Ok(Self {
            job_id: row.get("job")?,
            env_id: row.get("env")?,
            thread_id: row.get("thread")?,
            turn_id: row.get("turn")?,
        })
    }
}

impl Workspace {
    /// Touches nothing in the project.
    pub fn open(store: &Store, instance_id: &str, root: &Path) -> Result<Self> {
        let root = fs_err::canonicalize(root)?;
        Ok(Self {
            store: store.clone(),
            instance: instance_id.to_owned(),
            project: path_number(&root),
            root,
            recorded: Arc::default(),
        })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }
}

/// A 56-bit hash, which names a project in the database and a file in the lock table.
pub(super) fn path_number(path: &Path) -> i64 {
    let digest = Sha256::digest(path_bytes(&path.components().collect::<PathBuf>()));
    digest[..7].iter().fold(0, |number, byte| number << 8 | i64::from(*byte))
}

pub(super) fn path_bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}

/// The time as the database keeps it.
pub(super) fn now() -> i64 {
    Timestamp::now().as_microsecond()
}

pub(super) fn time_from_row(row: &Row) -> rusqlite::Result<Timestamp> {
    Ok(Timestamp::from_microsecond(row.get("time")?).unwrap_or_default())
}
