//! Which paths git tracks. An ignore rule does not apply to those, in git or in a checkpoint.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::File;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::fcntl::OFlag;

use crate::fs::{Stamp, git_directory, work_tree_top};
use crate::linux::files::{descriptor_path, open_base, open_beneath};

const MAX_INDEX_BYTES: u64 = 64 << 20;

/// Kept between checkpoints, because parsing a large index can cost as much as the whole scan.
#[derive(Debug, Default)]
pub struct Tracked {
    /// What `stat` said of the index.
    stamp: Option<Stamp>,
    /// Of each file, and each folder on the way to one.
    hashes: HashSet<u64>,
}

impl Tracked {
    /// Reads the index of the repository around `root`, if it has changed. One that cannot be read tracks nothing.
    pub fn refresh(&mut self, root: &Path) {
        let top = work_tree_top(root);
        let index = top.and_then(open_index);
        let status = index.as_ref().and_then(|index| index.metadata().ok());
        let status = status.filter(|status| status.is_file() && status.len() <= MAX_INDEX_BYTES);
        let stamp = status.as_ref().map(Stamp::of);
        if stamp == self.stamp {
            return;
        }
        *self = Self { stamp, hashes: HashSet::new() };
        let (Some(top), Some(index), Some(_)) = (top, index, stamp) else { return };
        // By its descriptor, so that a command cannot have swapped it for a FIFO since.
        let Ok(index) = git2::Index::open(&descriptor_path(&index)) else {
            return;
        };
        for entry in index.iter() {
            let file = top.join(OsStr::from_bytes(&entry.path));
            for path in
                file.ancestors().take_while(|path| path.as_os_str().len() > root.as_os_str().len())
            {
                if !self.hashes.insert(hash(path)) {
                    break;
                }
            }
        }
    }

    pub fn contains(&self, path: &Path) -> bool {
        !self.hashes.is_empty() && self.hashes.contains(&hash(path))
    }
}

fn hash(path: &Path) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(path.as_os_str())
}

fn open_index(top: &Path) -> Option<File> {
    let directory = open_base(&git_directory(top)).ok()?;
    open_beneath(directory, Path::new("index"), OFlag::O_RDONLY).ok()
}
