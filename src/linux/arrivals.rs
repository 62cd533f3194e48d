//! Hears of the names that appear in folders.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, WatchDescriptor};

/// The kernel's limits are for each user, whose editor and dev servers need most of them.
const MOST_LISTENERS: usize = 32;
const MOST_FOLDERS: usize = 8192;

static LISTENERS: AtomicUsize = AtomicUsize::new(0);

#[derive(Debug)]
pub struct Arrivals {
    inotify: Inotify,
    folders: HashMap<WatchDescriptor, PathBuf>,
}

pub enum Arrival {
    File(PathBuf),
    Folder(PathBuf),
    /// More came than the kernel could keep.
    Missed,
}

impl Arrivals {
    /// `None` if no more can be had.
    pub fn new() -> Option<Self> {
        if LISTENERS.load(Ordering::Relaxed) >= MOST_LISTENERS {
            return None;
        }
        let inotify = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC).ok()?;
        LISTENERS.fetch_add(1, Ordering::Relaxed);
        Some(Self { inotify, folders: HashMap::new() })
    }

    /// Says whether there was room for it.
    pub fn watch(&mut self, folder: &Path) -> bool {
        let flags = AddWatchFlags::IN_CREATE
            | AddWatchFlags::IN_MOVED_TO
            | AddWatchFlags::IN_ONLYDIR
            | AddWatchFlags::IN_DONT_FOLLOW;
        if self.folders.len() >= MOST_FOLDERS {
            return false;
        }
        let Ok(descriptor) = self.inotify.add_watch(folder, flags) else { return false };
        self.folders.insert(descriptor, folder.to_owned());
        true
    }

    /// All that have come since the last time. Never waits.
    pub fn take(&mut self) -> Vec<Arrival> {
        let mut arrivals = Vec::new();
        while let Ok(events) = self.inotify.read_events() {
            for event in events {
                if event.mask.contains(AddWatchFlags::IN_Q_OVERFLOW) {
                    arrivals.push(Arrival::Missed);
                } else if event.mask.contains(AddWatchFlags::IN_IGNORED) {
                    self.folders.remove(&event.wd);
                } else if let Some((folder, name)) = self.folders.get(&event.wd).zip(event.name) {
                    let is_folder = event.mask.contains(AddWatchFlags::IN_ISDIR);
                    let kind = if is_folder { Arrival::Folder } else { Arrival::File };
                    arrivals.push(kind(folder.join(name)));
                }
            }
        }
        arrivals
    }
}

impl Drop for Arrivals {
    fn drop(&mut self) {
        LISTENERS.fetch_sub(1, Ordering::Relaxed);
    }
}
