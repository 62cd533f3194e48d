//! Hears of every change in some folders, by the time the call that made it returns.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use nix::errno::Errno;
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, InotifyEvent, WatchDescriptor};
use nix::sys::statfs::statfs;

/// ext4, XFS, Btrfs, F2FS, ZFS, bcachefs, tmpfs and overlayfs. Another kind, such as NFS, FUSE or
/// a virtual machine's shared folder, can change without this kernel's knowledge.
const REPORTING: [u32; 8] = [
    0xEF53,
    0x5846_5342,
    0x9123_683E,
    0xF2F5_2010,
    0x2FC1_2FC1,
    0xCA45_1A4E,
    0x0102_1994,
    0x794C_7630,
];
/// The kernel's limits are for each user, whose editor and dev servers need most of them.
const MOST_LISTENERS: usize = 8;
const SHARE_OF_WATCHES: usize = 4;
const WATCH_LIMIT: &str = "/proc/sys/fs/inotify/max_user_watches";

static LISTENERS: AtomicUsize = AtomicUsize::new(0);
static WATCHES: AtomicUsize = AtomicUsize::new(0);

pub type FolderWatch = WatchDescriptor;

pub struct Changes {
    inotify: Inotify,
    device: u64,
    most_watches: usize,
    folders: HashMap<FolderWatch, PathBuf>,
}

pub enum ChangeNotice {
    File(PathBuf),
    Folder(PathBuf),
    /// More came than the kernel could keep.
    Missed,
}

impl Changes {
    /// For folders on the file system of `root`. The error says why there is none.
    pub fn new(root: &Path) -> Result<Self, &'static str> {
        let kind = statfs(root).map(|found| found.filesystem_type().0 as u32);
        let device = root.metadata().map_err(|_| "the project cannot be read")?.dev();
        if !kind.is_ok_and(|kind| REPORTING.contains(&kind)) {
            return Err("the file system may not report changes");
        }
        if LISTENERS.load(Ordering::Relaxed) >= MOST_LISTENERS {
            return Err("enough projects are watched");
        }
        let limit = std::fs::read_to_string(WATCH_LIMIT).unwrap_or_default();
        let most_watches = limit.trim().parse().unwrap_or(0) / SHARE_OF_WATCHES;
        let inotify = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC);
        let inotify = inotify.map_err(|_| "the kernel has no watcher left")?;
        LISTENERS.fetch_add(1, Ordering::Relaxed);
        Ok(Self { inotify, device, most_watches, folders: HashMap::new() })
    }

    /// `None` if there is no room, it is on another file system, or it has a watch by another path.
    pub fn watch(&mut self, folder: &Path) -> Option<FolderWatch> {
        let flags = AddWatchFlags::IN_CREATE
            | AddWatchFlags::IN_DELETE
            | AddWatchFlags::IN_MOVE
            | AddWatchFlags::IN_MODIFY
            | AddWatchFlags::IN_ATTRIB
            | AddWatchFlags::IN_CLOSE_WRITE
            | AddWatchFlags::IN_ONLYDIR
            | AddWatchFlags::IN_DONT_FOLLOW
            | AddWatchFlags::from_bits_retain(libc::IN_MASK_CREATE);
        let has_room = WATCHES.load(Ordering::Relaxed) < self.most_watches;
        if !has_room || folder.symlink_metadata().ok()?.dev() != self.device {
            return None;
        }
        let watch = self.inotify.add_watch(folder, flags).ok()?;
        self.folders.insert(watch, folder.to_owned());
        WATCHES.fetch_add(1, Ordering::Relaxed);
        Some(watch)
    }

    pub fn unwatch(&mut self, watch: FolderWatch) {
        self.folders.remove(&watch);
        WATCHES.fetch_sub(1, Ordering::Relaxed);
        // The watch of a folder that is gone has ended by itself.
        let _ = self.inotify.rm_watch(watch);
    }

    /// All that have been made since the last time. Never waits.
    pub fn take(&mut self) -> Vec<ChangeNotice> {
        // Changes may come faster than they are read.
        const MOST_AT_ONCE: usize = 1 << 16;
        let mut changes = Vec::new();
        while changes.len() < MOST_AT_ONCE {
            match self.inotify.read_events() {
                Ok(events) => changes.extend(events.into_iter().filter_map(|it| self.change(it))),
                Err(Errno::EAGAIN) => return changes,
                Err(_) => break,
            }
        }
        vec![ChangeNotice::Missed]
    }

    fn change(&self, event: InotifyEvent) -> Option<ChangeNotice> {
        if event.mask.contains(AddWatchFlags::IN_Q_OVERFLOW) {
            return Some(ChangeNotice::Missed);
        }
        let folder = self.folders.get(&event.wd)?;
        let is_folder = event.mask.contains(AddWatchFlags::IN_ISDIR);
        match event.name {
            Some(name) if is_folder => Some(ChangeNotice::Folder(folder.join(name))),
            Some(name) => Some(ChangeNotice::File(folder.join(name))),
            None if event.mask.contains(AddWatchFlags::IN_ATTRIB) => None,
            None => Some(ChangeNotice::Folder(folder.clone())),
        }
    }
}

impl Drop for Changes {
    fn drop(&mut self) {
        LISTENERS.fetch_sub(1, Ordering::Relaxed);
        WATCHES.fetch_sub(self.folders.len(), Ordering::Relaxed);
    }
}
