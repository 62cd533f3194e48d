//! Finds the files with a secret's name: by one walk, and from then on as they appear.

use std::collections::VecDeque;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::names::secrecy;
use crate::linux::{Arrival, Arrivals};

/// These hold other people's files, in great numbers, and test keys among them.
const SKIPPED: [&str; 5] = [".git", "node_modules", "site-packages", "__pycache__", ".next"];
const CACHE_MARKER: &str = "CACHEDIR.TAG";
const FOLDERS_AT_ONCE: usize = 32;
/// A call waits for a walk until the walk is this old. Shallow folders come first.
const PATIENCE: Duration = Duration::from_secs(1);
/// How often a tree is walked again if not all of it can be watched.
const REPEAT: Duration = Duration::from_secs(30);

pub struct Search {
    top: PathBuf,
    top_inode: Option<u64>,
    arrivals: Option<Arrivals>,
    unvisited: VecDeque<PathBuf>,
    found: Vec<PathBuf>,
    awaited_until: Instant,
    /// Set if a folder is not watched.
    repeat_at: Option<Instant>,
}

impl Search {
    pub fn new(top: PathBuf, arrivals: Option<Arrivals>) -> Self {
        Self {
            top,
            top_inode: None,
            arrivals,
            unvisited: VecDeque::new(),
            found: Vec::new(),
            awaited_until: Instant::now(),
            repeat_at: None,
        }
    }

    /// Whether `advance` has anything to do. Reads no folder.
    pub fn has_work(&mut self) -> bool {
        let inode = self.top.metadata().ok().map(|metadata| metadata.ino());
        if inode != self.top_inode {
            self.top_inode = inode;
            self.await_walk(self.top.clone());
        }
        for arrival in self.arrivals.as_mut().map(Arrivals::take).unwrap_or_default() {
            match arrival {
                Arrival::File(path) if secrecy(&path).is_some() => self.found.push(path),
                Arrival::Folder(path) if !is_skipped(&path) => self.await_walk(path),
                Arrival::Missed => self.await_walk(self.top.clone()),
                Arrival::File(_) | Arrival::Folder(_) => {}
            }
        }
        if self.unvisited.is_empty() && self.repeat_at.is_some_and(|time| time < Instant::now()) {
            self.repeat_at = None;
            self.unvisited.push_back(self.top.clone());
        }
        !self.unvisited.is_empty() || !self.found.is_empty()
    }

    /// Reads a few folders, and gives what has been found since the last time.
    pub fn advance(&mut self) -> Vec<PathBuf> {
        for _ in 0..FOLDERS_AT_ONCE {
            let Some(folder) = self.unvisited.pop_front() else { break };
            self.visit(&folder);
        }
        std::mem::take(&mut self.found)
    }

    /// Whether a call should wait for the rest of the walk.
    pub fn is_awaited(&self) -> bool {
        Instant::now() < self.awaited_until
    }

    fn await_walk(&mut self, folder: PathBuf) {
        if self.unvisited.is_empty() {
            self.awaited_until = Instant::now() + PATIENCE;
        }
        self.unvisited.push_front(folder);
    }

    fn visit(&mut self, folder: &Path) {
        if folder != self.top && folder.join(CACHE_MARKER).exists() {
            return;
        }
        let is_watched = self.arrivals.as_mut().is_some_and(|arrivals| arrivals.watch(folder));
        let Ok(entries) = std::fs::read_dir(folder) else { return };
        if !is_watched {
            self.repeat_at = Some(Instant::now() + REPEAT);
        }
        for entry in entries.flatten() {
            let name = PathBuf::from(entry.file_name());
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                self.unvisited.extend((!is_skipped(&name)).then(|| entry.path()));
            } else if secrecy(&name).is_some() {
                self.found.push(entry.path());
            }
        }
    }
}

fn is_skipped(folder: &Path) -> bool {
    SKIPPED.iter().any(|name| folder.ends_with(name))
}
