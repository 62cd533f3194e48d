//! Which paths git tracks.

use std::collections::{HashSet, VecDeque};
use std::fs::File;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use super::disk::open_file;
use crate::fs::{Stamp, git_directory};
use crate::history::git_index::{MAX_INDEX_BYTES, tracked_paths};

const REMEMBERED_INDEXES: usize = 4;

/// Of each tracked file, and each folder on the way to one. `None` if the index is not understood.
type Hashes = Option<Arc<HashSet<u64>>>;

/// A work tree's index. It is opened at once, since a command may remove it, and read on first use.
pub struct Tracked {
    top: PathBuf,
    index: File,
    hashes: OnceLock<Hashes>,
}

impl Tracked {
    pub fn open(top: &Path) -> Option<Self> {
        let index = open_file(&git_directory(top).join("index"))?;
        Some(Self { top: top.to_owned(), index, hashes: OnceLock::new() })
    }

    /// Whether git tracks the path or something beneath it. `None` if the index does not say.
    pub fn contains(&self, path: &Path) -> Option<bool> {
        let hashes = self.hashes.get_or_init(|| read(&self.index)).as_ref()?;
        let relative = path.strip_prefix(&self.top).ok()?;
        Some(hashes.contains(&hash(relative.as_os_str().as_bytes())))
    }
}

/// Remembers the last few, because reading a large index takes longer than most commands.
fn read(index: &File) -> Hashes {
    static RECENT: Mutex<VecDeque<(Stamp, Hashes)>> = Mutex::new(VecDeque::new());
    let recent = || RECENT.lock().unwrap_or_else(PoisonError::into_inner);
    let stamp = Stamp::of(&index.metadata().ok()?);
    if let Some((_, hashes)) = recent().iter().find(|(known, _)| *known == stamp) {
        return hashes.clone();
    }
    let is_at_rest = stamp.is_settled_at(jiff::Timestamp::now());
    let mut bytes = Vec::new();
    index.take(MAX_INDEX_BYTES).read_to_end(&mut bytes).ok()?;
    let hashes = tracked_paths(&bytes).map(|paths| Arc::new(hash_all(&paths)));
    if is_at_rest {
        let mut recent = recent();
        recent.push_front((stamp, hashes.clone()));
        recent.truncate(REMEMBERED_INDEXES);
    }
    hashes
}

fn hash_all(paths: &[Vec<u8>]) -> HashSet<u64> {
    let mut hashes = HashSet::with_capacity(paths.len());
    for path in paths {
        hashes.insert(hash(path));
        for end in memchr::memrchr_iter(b'/', path) {
            if !hashes.insert(hash(&path[..end])) {
                break;
            }
        }
    }
    hashes
}

fn hash(path: &[u8]) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(path)
}
