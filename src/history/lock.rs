//! Locks on paths, across threads, projects and processes: each path is one byte of a file in the state directory.

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::limits::CHANGE_LIMITS;
use super::project::{Workspace, path_number};
use crate::linux::RangeLock;
use crate::store::{Store, private_file};

const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(16);

/// Without it, a suspended server that holds a file would hang an undo or a start for good.
const PATIENCE: Duration = Duration::from_secs(20);

/// Released on drop.
#[derive(Debug)]
pub struct Lock {
    paths: HashSet<PathBuf>,
    _ranges: RangeLock,
}

impl Workspace {
    /// Waits until all the paths are free. It holds none while it waits, so it cannot deadlock and is safe to cancel.
    pub async fn lock(&self, paths: &[PathBuf]) -> Result<Lock> {
        let mut pause = FIRST_PAUSE;
        loop {
            if let Some(lock) = self.try_lock(paths)? {
                return Ok(lock);
            }
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    pub fn try_lock(&self, paths: &[PathBuf]) -> Result<Option<Lock>> {
        Lock::try_take(&self.store, paths)
    }
}

impl Lock {
    pub fn covers(&self, paths: &[PathBuf]) -> bool {
        paths.iter().all(|path| self.paths.contains(path))
    }

    pub(super) fn wait(store: &Store, paths: &[PathBuf]) -> Result<Self> {
        let started = Instant::now();
        loop {
            if let Some(lock) = Self::try_take(store, paths)? {
                return Ok(lock);
            }
            ensure!(
                started.elapsed() < PATIENCE,
                "a running server is still changing these files; try again"
            );
            std::thread::sleep(LONGEST_PAUSE);
        }
    }

    fn try_take(store: &Store, paths: &[PathBuf]) -> Result<Option<Self>> {
        let mut ranges: Vec<_> =
            paths.iter().map(|path| path_number(path)).map(|start| start..start + 1).collect();
        // In one order, so that of two rivals one always wins.
        ranges.sort_unstable_by_key(|range| range.start);
        // The kernel keeps ranges in a list, so the many of a large restore would take quadratic time.
        if ranges.len() > 2 * CHANGE_LIMITS.files {
            ranges = vec![RangeLock::EVERYTHING];
        }
        let held = RangeLock::new(private_file(&store.dir().join("files.lock"))?);
        for range in ranges {
            if !held.try_take(range)? {
                return Ok(None);
            }
        }
        Ok(Some(Self { paths: paths.iter().cloned().collect(), _ranges: held }))
    }
}
