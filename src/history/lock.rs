//! Locks on paths, across threads, projects and processes.
//!
//! Each path is one byte of a file in the state directory. A lock on a folder covers all in it.

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::limits::CHANGE_LIMITS;
use super::project::{Workspace, path_number};
use super::step::{Step, paths_of};
use crate::linux::RangeLock;
use crate::store::{Store, private_file};

const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(16);

/// Without it, a suspended server that holds a file would hang an undo or a start for good.
const PATIENCE: Duration = Duration::from_secs(20);

/// The kernel keeps ranges in a list, so more would take quadratic time. A larger undo or restore
/// locks its project's folder.
const MAX_RANGES: usize = 2 * CHANGE_LIMITS.files;

/// Released on drop.
#[derive(Debug)]
pub struct Lock {
    paths: HashSet<PathBuf>,
    _ranges: RangeLock,
}

impl Workspace {
    /// Waits until all the paths are free. It holds none meanwhile, so it cannot deadlock and is
    /// safe to cancel.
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
        Lock::try_take(&self.store, paths, paths)
    }
}

impl Lock {
    pub fn covers(&self, paths: &[PathBuf]) -> bool {
        paths.iter().all(|path| self.paths.contains(path))
    }

    pub(super) fn wait(store: &Store, steps: &[Step]) -> Result<Self> {
        let paths = paths_of(steps);
        let all_bases: HashSet<_> = steps.iter().map(|step| &step.place.base).collect();
        // A step of the root's own mode has the folder above as its base, with other projects.
        let inside = steps.iter().filter(|step| !all_bases.contains(&step.place.path));
        let bases: HashSet<_> = inside.map(|step| step.place.base.clone()).collect();
        let held = if paths.len() > MAX_RANGES { Vec::from_iter(bases) } else { paths.clone() };
        let started = Instant::now();
        loop {
            if let Some(lock) = Self::try_take(store, &held, &paths)? {
                return Ok(lock);
            }
            ensure!(
                started.elapsed() < PATIENCE,
                "a running server is still changing these files; try again"
            );
            // Two that each gave way to the other must not meet again.
            let jitter = Duration::from_micros(u64::from(uuid::Uuid::new_v4().as_bytes()[0]) * 32);
            std::thread::sleep(LONGEST_PAUSE + jitter);
        }
    }

    /// Takes `held`, which are `paths` or folders above them. Each side takes before it looks, so
    /// of the holder of a folder and the holder of a file in it, at least one sees the other.
    fn try_take(store: &Store, held: &[PathBuf], paths: &[PathBuf]) -> Result<Option<Self>> {
        let mut numbers: Vec<_> = held.iter().map(|path| path_number(path)).collect();
        // In one order, so that of two rivals one always wins.
        numbers.sort_unstable();
        let ranges = RangeLock::new(private_file(&store.dir().join("files.lock"))?);
        for number in numbers {
            if !ranges.try_take(number..number + 1)? {
                return Ok(None);
            }
        }
        if ranges.is_held_elsewhere(RangeLock::EVERYTHING)? {
            let around: HashSet<_> = paths.iter().flat_map(|path| path.ancestors()).collect();
            for number in around.into_iter().map(path_number) {
                if ranges.is_held_elsewhere(number..number + 1)? {
                    return Ok(None);
                }
            }
        }
        Ok(Some(Self { paths: paths.iter().cloned().collect(), _ranges: ranges }))
    }
}
