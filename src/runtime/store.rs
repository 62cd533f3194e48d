//! The folder that holds the runtimes: one setup at a time, staged and renamed, with old runtimes
//! cleared away.

use std::collections::BTreeMap;
use std::fs::{File, TryLockError};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fs_err as fs;

use super::manifest;
use super::progress::progress;
use crate::tasks::lock;

const PREFIX: &str = "runtime-";

/// How many runtimes stay beside the newest, so that going back a version needs no download.
const OLD_RUNTIMES_KEPT: usize = 3;

/// Long enough for another setup to download and to build ripgrep. Without it, a stopped one would
/// block all others.
const LOCK_TIMEOUT: Duration = Duration::from_secs(30 * 60);

/// A shared lock on each runtime that this process verified, held until it exits.
static IN_USE: Mutex<BTreeMap<PathBuf, File>> = Mutex::new(BTreeMap::new());

pub fn runtime_name(digest: &str) -> String {
    format!("{PREFIX}{digest}")
}

/// Keeps every setup from clearing `folder` away while this process lives. False if there is no
/// such folder.
pub fn hold(folder: &Path) -> Result<bool> {
    let handle = match fs::File::open(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
        opened => opened?.into_file(),
    };
    handle.lock_shared()?;
    lock(&IN_USE).insert(folder.to_owned(), handle);
    Ok(folder.exists())
}

/// The right to change the folder, until dropped.
pub struct RuntimeStore {
    folder: PathBuf,
    /// Emptied before and after each setup.
    pub staging: PathBuf,
    _lock: File,
}

impl RuntimeStore {
    pub fn lock(store: &Path) -> Result<Self> {
        let unwritable = || {
            format!("cannot write to {}; set OPENCODE_MCP_RUNTIME_DIR elsewhere", store.display())
        };
        fs::create_dir_all(store).with_context(unwritable)?;
        let lock =
            fs::File::create(store.join(".setup-lock")).with_context(unwritable)?.into_file();
        if !try_lock(&lock)? {
            progress("waiting for another setup to finish");
            let deadline = Instant::now() + LOCK_TIMEOUT;
            while !try_lock(&lock)? {
                ensure!(
                    Instant::now() < deadline,
                    "another setup still holds {}; end it and retry",
                    store.display()
                );
                std::thread::sleep(Duration::from_millis(100));
            }
        }
        let staging = store.join(".setup-staging");
        if staging.exists() {
            fs::remove_dir_all(&staging)?;
        }
        fs::create_dir(&staging)?;
        Ok(Self { folder: store.to_owned(), staging, _lock: lock })
    }

    /// Puts the finished folder `staged` in the place of the runtime `name`.
    pub fn publish(&self, staged: &Path, name: &str) -> Result<()> {
        if self.folder.join(name).symlink_metadata().is_ok() {
            self.discard(name)?;
        }
        fs::rename(staged, self.folder.join(name))?;
        self.prune(name)
    }

    fn prune(&self, current: &str) -> Result<()> {
        let mut old = Vec::new();
        for entry in fs::read_dir(&self.folder)? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            let is_ours = name
                .strip_prefix(PREFIX)
                .is_some_and(|digest| digest.len() == 16 && hex::decode(digest).is_ok());
            if is_ours && name != current {
                old.push((entry.metadata()?.modified()?, name));
            }
        }
        old.sort();
        for (_, name) in old.iter().rev().skip(OLD_RUNTIMES_KEPT) {
            let handle = File::open(self.folder.join(name))?;
            if try_lock(&handle)? {
                self.discard(name)?;
            }
        }
        Ok(())
    }

    /// One rename, so that an interruption never leaves half a runtime under its own name.
    fn discard(&self, name: &str) -> Result<()> {
        let folder = self.folder.join(name);
        let _ = fs::remove_file(manifest::stamps_path(&folder));
        Ok(fs::rename(folder, self.staging.join(name))?)
    }
}

impl Drop for RuntimeStore {
    fn drop(&mut self) {
        // Whatever stays is removed by the next setup.
        let _ = fs::remove_dir_all(&self.staging);
    }
}

fn try_lock(file: &File) -> Result<bool> {
    match file.try_lock() {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_runtimes_are_cleared_away_unless_in_use() {
        let store = tempfile::tempdir().unwrap();
        let name = |number: usize| runtime_name(&format!("{number:016x}"));
        fs::create_dir(store.path().join("runtime-notes")).unwrap();
        fs::create_dir_all(store.path().join(".setup-staging/new/interrupted")).unwrap();
        for number in [0, 1, 2, 3, 4, 5, 6, 6] {
            let locked = RuntimeStore::lock(store.path()).unwrap();
            fs::create_dir(locked.staging.join("new")).unwrap();
            locked.publish(&locked.staging.join("new"), &name(number)).unwrap();
            assert!(hold(&store.path().join(name(0))).unwrap());
        }
        let mut left: Vec<_> =
            fs::read_dir(store.path()).unwrap().map(|entry| entry.unwrap().file_name()).collect();
        left.sort();
        assert_eq!(
            left,
            [".setup-lock", &name(0), &name(3), &name(4), &name(5), &name(6), "runtime-notes"]
        );
        assert!(!hold(&store.path().join(name(1))).unwrap());
    }
}
