//! Whether a `notioncode share` is still running for a project. A kernel lock says so, since it
//! outlasts a daemon, and ends with its holder however that ends.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::auth::hash;
use crate::store::{private_dir, private_file};

pub struct Presence {
    _lock: File,
}

impl Presence {
    pub fn announce(state_dir: &Path, root: &Path) -> Result<Self> {
        let path = lock_path(state_dir, root);
        private_dir(path.parent().unwrap_or(state_dir))?;
        loop {
            let file = private_file(&path)?;
            file.lock_shared()?;
            // `is_announced` may have removed it just before.
            if file.metadata()?.nlink() > 0 {
                return Ok(Self { _lock: file });
            }
        }
    }

    /// It removes a file that nobody holds.
    pub(super) fn is_announced(state_dir: &Path, root: &Path) -> bool {
        let path = lock_path(state_dir, root);
        let file = match File::open(&path) {
            Ok(file) => file,
            Err(error) => return error.kind() != std::io::ErrorKind::NotFound,
        };
        let is_held = file.try_lock().is_err();
        if !is_held {
            let _ = std::fs::remove_file(path);
        }
        is_held
    }
}

fn lock_path(state_dir: &Path, root: &Path) -> PathBuf {
    state_dir.join("shares").join(hash(&root.to_string_lossy()))
}
