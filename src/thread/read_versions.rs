//! The version of each file that a thread has read, so that a write over another can be refused.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use crate::history::Change;
use crate::tasks::lock;

const MAX_VERSIONS: usize = 20_000;

/// It outlives the thread's workers.
#[derive(Debug, Default)]
pub struct ReadVersions(Mutex<Reads>);

#[derive(Debug, Default)]
struct Reads {
    /// With the order of reading, so that the oldest can be forgotten.
    versions: HashMap<PathBuf, (String, usize)>,
    count: usize,
}

impl ReadVersions {
    pub fn remember(&self, path: PathBuf, version: String) {
        let Reads { versions, count } = &mut *lock(&self.0);
        *count += 1;
        versions.insert(path, (version, *count));
        if versions.len() > MAX_VERSIONS {
            versions.retain(|_, (_, order)| *count - *order < MAX_VERSIONS / 2);
        }
    }

    /// The thread has written this version. If it had read the file, it knows this one too.
    pub fn update(&self, path: &Path, version: String) {
        let was_read = lock(&self.0).versions.contains_key(path);
        if was_read {
            self.remember(path.to_owned(), version);
        }
    }

    /// Whether the thread has read the file, but not the version that the change starts from.
    pub fn is_stale(&self, change: &Change, path: &Path) -> bool {
        let reads = lock(&self.0);
        match (change.versions(path), reads.versions.get(path)) {
            (Some(found), Some((read, _))) => !found.contains(read),
            _ => false,
        }
    }
}
