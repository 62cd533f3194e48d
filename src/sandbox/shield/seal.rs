//! Remembers which guarded paths each worker has read-only. A change to one that all of them have
//! is the user's.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError, Weak};

use super::snapshot::Layout;
use crate::sandbox::Confinement;

/// A root's shield and its workers come from different claims, so they meet here.
static ROOTS: LazyLock<Mutex<BTreeMap<PathBuf, Weak<Seals>>>> = LazyLock::new(Mutex::default);

/// The mounts of every worker that has lived in one root since the shield last took a baseline.
#[derive(Debug, Default)]
pub struct Seals(Mutex<Vec<Arc<Seal>>>);

#[derive(Debug)]
struct Seal {
    inodes: BTreeMap<PathBuf, u64>,
    /// Held open so that no later file is given one of these inode numbers.
    _files: Vec<File>,
}

/// What one worker is to mount. Keep it until that worker's last process is gone.
#[derive(Debug)]
pub struct Mounts {
    /// May not be renamed.
    pub pinned: Vec<PathBuf>,
    /// May not be changed.
    pub frozen: Vec<PathBuf>,
    _registration: (Arc<Seals>, Arc<Seal>),
}

impl Mounts {
    /// `effective` says whether the worker gets a mount namespace.
    pub fn register(project: &Confinement, effective: bool) -> Self {
        let layout = Layout::of(project);
        let is_plain = |path: &PathBuf| {
            effective
                && path.to_str().is_some()
                && path.symlink_metadata().is_ok_and(|found| !found.is_symlink())
        };
        let pinned = Some(layout.root.join(".git")).filter(|path| is_plain(path) && path.is_dir());
        let frozen: Vec<_> = layout.survey().guarded.into_iter().filter(is_plain).collect();
        let open = |path: &PathBuf| {
            let file = File::options()
                .read(true)
                .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
                .open(path)
                .ok()?;
            Some(((path.clone(), file.metadata().ok()?.ino()), file))
        };
        let (inodes, files) =
            frozen.iter().filter(|path| layout.has_fixed_parent(path)).filter_map(open).unzip();
        let seals = Seals::of(&layout.root);
        let seal = seals.add(Seal { inodes, _files: files });
        Self { pinned: pinned.into_iter().collect(), frozen, _registration: (seals, seal) }
    }
}

impl Seals {
    pub fn of(root: &Path) -> Arc<Self> {
        let mut roots = ROOTS.lock().unwrap_or_else(PoisonError::into_inner);
        roots.retain(|_, seals| seals.strong_count() > 0);
        let seals = roots.get(root).and_then(Weak::upgrade).unwrap_or_default();
        roots.insert(root.to_owned(), Arc::downgrade(&seals));
        seals
    }

    /// The paths that every worker was given read-only, with their inodes. Replacing a file
    /// detaches its mount.
    pub fn common(&self) -> BTreeMap<PathBuf, u64> {
        let seals = self.lock();
        let mut inodes = seals.first().map(|seal| seal.inodes.clone()).unwrap_or_default();
        inodes.retain(|path, inode| seals.iter().all(|seal| seal.inodes.get(path) == Some(inode)));
        inodes
    }

    pub fn forget_ended_workers(&self) {
        self.lock().retain(|seal| Arc::strong_count(seal) > 1);
    }

    fn add(&self, seal: Seal) -> Arc<Seal> {
        let mut seals = self.lock();
        if let Some(same) = seals.iter().find(|known| known.inodes == seal.inodes) {
            return same.clone();
        }
        // What ended workers had in common is all that matters of them, which keeps the list short.
        let mut ended: Vec<_> = seals.extract_if(.., |seal| Arc::strong_count(seal) == 1).collect();
        if let Some(mut merged) = ended.pop().and_then(Arc::into_inner) {
            merged.inodes.retain(|path, inode| {
                ended.iter().all(|seal| seal.inodes.get(path) == Some(inode))
            });
            seals.push(Arc::new(merged));
        }
        seals.push_mut(Arc::new(seal)).clone()
    }

    fn lock(&self) -> MutexGuard<'_, Vec<Arc<Seal>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
