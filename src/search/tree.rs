//! What is known of a project's files, and which of that is in doubt.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::file::{IndexedFile, ShortStamp};
use super::requirement::Requirement;
use super::sieve::Sieve;
use super::survey::{Listing, is_never_searched};
use crate::linux::{ChangeNotice, Changes, FolderWatch};

/// A path is read again once it has been left alone for this long.
pub const QUIET: Duration = Duration::from_millis(200);
/// Beyond this, further folders are left to ripgrep.
const MAX_MEMORY_BYTES: usize = 64 << 20;
/// Beyond this, the whole project is read again.
const MAX_DOUBTS: usize = 100_000;
/// Each path that is let through costs ripgrep several times what a file in a plain search does.
const MAX_PASSED: usize = 2000;
const FILES_PER_PASSED: usize = 4;

/// Why a search is not narrowed.
pub type Hindrance = &'static str;

pub struct Tree {
    root: PathBuf,
    root_inode: Option<u64>,
    changes: Changes,
    folders: BTreeMap<PathBuf, Folder>,
    /// The folders of which nothing is known.
    left: BTreeSet<PathBuf>,
    /// The paths that are to be read, and from when. A further change moves that time.
    doubts: BTreeMap<PathBuf, Instant>,
    /// The inodes with several names. A change is reported under only one of them.
    linked: HashSet<u32>,
    memory: usize,
}

struct Folder {
    watch: FolderWatch,
    /// In the order of their names.
    files: Vec<IndexedFile>,
    is_ignored: bool,
}

/// What was found at a path that was in doubt.
pub enum Examined {
    File(IndexedFile),
    Folder(Listing, Vec<IndexedFile>),
    LeftToRipgrep,
    NothingToSearch,
}

impl Tree {
    pub fn new(root: &Path, changes: Changes) -> Self {
        Self {
            root: root.to_owned(),
            root_inode: inode_of(root),
            changes,
            folders: BTreeMap::new(),
            left: BTreeSet::new(),
            doubts: BTreeMap::from([(root.to_owned(), Instant::now())]),
            linked: HashSet::new(),
            memory: 0,
        }
    }

    pub fn memory(&self) -> usize {
        self.memory
    }

    pub fn room(&self) -> usize {
        MAX_MEMORY_BYTES.saturating_sub(self.memory)
    }

    pub fn folder_paths(&self) -> Vec<PathBuf> {
        self.folders.keys().cloned().collect()
    }

    /// Of the files in a folder that have a signature.
    pub fn stamps(&self, folder: &Path) -> Vec<(PathBuf, ShortStamp)> {
        let files = self.folders.get(folder).into_iter().flat_map(|folder| &folder.files);
        let signed = files.filter(|file| file.signature().is_some());
        signed.map(|file| (folder.join(file.name()), file.stamp)).collect()
    }

    pub fn file_count(&self) -> usize {
        self.folders.values().map(|folder| folder.files.len()).sum()
    }

    pub fn has_doubts(&self) -> bool {
        !self.doubts.is_empty()
    }

    /// Takes in every change that has been made until now.
    fn catch_up(&mut self) {
        for change in self.changes.take() {
            match change {
                ChangeNotice::File(path) => self.doubt_file(&path),
                ChangeNotice::Folder(path) => self.doubt_folder(&path),
                ChangeNotice::Missed => self.root_inode = None,
            }
        }
        // Nothing reports that a folder above the root has moved.
        let inode = inode_of(&self.root);
        if inode != self.root_inode || self.doubts.len() > MAX_DOUBTS {
            self.root_inode = inode;
            self.linked.clear();
            self.start_over(&self.root.clone());
        }
    }

    pub fn doubt_file(&mut self, path: &Path) {
        let Some(parent) = path.parent().filter(|it| self.folders.contains_key(*it)) else {
            return;
        };
        if path.ends_with(".gitignore") {
            self.start_over(parent);
        } else {
            self.doubts.insert(path.to_owned(), Instant::now() + QUIET);
        }
    }

    fn doubt_folder(&mut self, path: &Path) {
        match path.parent().and_then(|parent| self.folders.get_key_value(parent)) {
            Some((parent, folder)) if folder.is_ignored => self.start_over(&parent.clone()),
            Some(_) if !is_never_searched(path) => self.start_over(path),
            None if path == self.root => self.start_over(path),
            _ => {}
        }
    }

    fn start_over(&mut self, path: &Path) {
        self.forget(path);
        self.doubts.insert(path.to_owned(), Instant::now() + QUIET);
    }

    /// Drops all that is known of the path, and of what is below it.
    fn forget(&mut self, path: &Path) {
        let below = || path.to_owned()..after_all_below(path);
        for (path, folder) in self.folders.extract_if(below(), |_, _| true) {
            self.memory -= folder_memory(&path);
            self.memory -= folder.files.iter().map(IndexedFile::memory).sum::<usize>();
            self.changes.unwatch(folder.watch);
        }
        self.left.extract_if(below(), |_| true).for_each(drop);
        self.doubts.extract_if(below(), |_, _| true).for_each(drop);
        self.replace_file(path, None);
    }

    /// The paths that can be read now, each with the time that `settle` wants back.
    pub fn due(&mut self) -> Vec<(PathBuf, Instant)> {
        self.catch_up();
        let now = Instant::now();
        let due = self.doubts.iter().filter(|(_, time)| **time <= now);
        due.map(|(path, time)| (path.clone(), *time)).collect()
    }

    /// Comes before a folder is read, so that no change falls between. Says whether it is watched.
    pub fn watch(&mut self, path: &Path, time: Instant) -> bool {
        if self.doubts.get(path) != Some(&time) || self.room() == 0 {
            return false;
        }
        self.forget(path);
        self.doubts.insert(path.to_owned(), time);
        let Some(watch) = self.changes.watch(path) else { return false };
        self.memory += folder_memory(path);
        self.folders
            .insert(path.to_owned(), Folder { watch, files: Vec::new(), is_ignored: false });
        true
    }

    /// Keeps what was found, unless the path has changed again since it was due.
    pub fn settle(&mut self, path: &Path, time: Instant, examined: Examined, linked: &[u32]) {
        self.catch_up();
        self.linked.extend(linked);
        if self.doubts.get(path) != Some(&time) {
            return;
        }
        match examined {
            Examined::Folder(listing, files) => self.fill(path, listing, files),
            Examined::File(file) if file.memory() > self.room() => {
                self.start_over(path.parent().unwrap_or(path));
            }
            Examined::File(file) => {
                self.forget(path);
                self.replace_file(path, Some(file));
            }
            Examined::LeftToRipgrep => {
                self.forget(path);
                self.left.insert(path.to_owned());
            }
            Examined::NothingToSearch => self.forget(path),
        }
    }

    fn fill(&mut self, path: &Path, listing: Listing, files: Vec<IndexedFile>) {
        let Some(folder) = self.folders.get_mut(path) else { return };
        self.memory += files.iter().map(IndexedFile::memory).sum::<usize>();
        folder.files = files;
        folder.is_ignored = listing.is_ignored;
        self.doubts.remove(path);
        for below in listing.folders {
            self.doubts.entry(below).or_insert_with(Instant::now);
        }
    }

    fn replace_file(&mut self, path: &Path, new: Option<IndexedFile>) {
        let folder = path.parent().and_then(|parent| self.folders.get_mut(parent));
        let Some((Folder { files, .. }, name)) = folder.zip(path.file_name()) else { return };
        let old = match files.binary_search_by_key(&name, IndexedFile::name) {
            Ok(index) => index..index + 1,
            Err(index) => index..index,
        };
        self.memory += new.as_ref().map_or(0, IndexedFile::memory);
        self.memory -= files.splice(old, new).map(|file| file.memory()).sum::<usize>();
    }

    /// Lets through all below `base` that could meet the requirement.
    pub fn sift<'a>(
        &mut self,
        base: &'a Path,
        wanted: &Requirement,
    ) -> Result<Sieve<'a>, Hindrance> {
        self.catch_up();
        let mut sieve = Sieve::new(base);
        self.pass_doubts(base, &mut sieve)?;
        if !self.folders.contains_key(base) {
            return Err("the folder is not indexed");
        }
        let end = after_all_below(base);
        for path in self.left.range(base.to_owned()..end.clone()) {
            sieve.pass_folder(path);
        }
        let folders = self.folders.range(base.to_owned()..end);
        let file_count: usize = folders.clone().map(|(_, folder)| folder.files.len()).sum();
        let most = MAX_PASSED.min(file_count / FILES_PER_PASSED);
        let is_allowed =
            |path: &Path| path.strip_prefix(base).is_ok_and(|it| wanted.allows_folder(it));
        for (path, folder) in folders.filter(|(path, _)| is_allowed(path)) {
            for file in folder.files.iter().filter(|file| self.may_meet(file, wanted)) {
                sieve.pass_file(&path.join(file.name()));
                if sieve.path_count() > most {
                    return Err("too many files could match");
                }
            }
        }
        if sieve.path_count() > most { Err("too much is not indexed") } else { Ok(sieve) }
    }

    fn pass_doubts(&self, base: &Path, sieve: &mut Sieve) -> Result<(), Hindrance> {
        if self.doubts.len() > MAX_PASSED {
            return Err("too many files have changed");
        }
        for path in self.doubts.keys() {
            match path.symlink_metadata() {
                Ok(found) if found.is_dir() => return Err("a folder is still to be read"),
                Ok(found) if found.nlink() > 1 => return Err("a changed file has other names"),
                Err(error) if error.kind() != ErrorKind::NotFound => {
                    return Err("a path is unclear");
                }
                _ if path.starts_with(base) && path != base => sieve.pass_file(path),
                _ => {}
            }
        }
        Ok(())
    }

    fn may_meet(&self, file: &IndexedFile, wanted: &Requirement) -> bool {
        wanted.allows_name(file) && (wanted.allows_text(file) || self.is_linked(file))
    }

    fn is_linked(&self, file: &IndexedFile) -> bool {
        !self.linked.is_empty() && self.linked.contains(&file.inode)
    }
}

fn inode_of(path: &Path) -> Option<u64> {
    path.metadata().ok().map(|metadata| metadata.ino())
}

/// Paths are ordered part by part, so all that are below `folder` lie between it and this.
fn after_all_below(folder: &Path) -> PathBuf {
    let mut next = folder.as_os_str().to_owned();
    next.push("\0");
    next.into()
}

/// The watcher has the path too.
fn folder_memory(path: &Path) -> usize {
    size_of::<Folder>() + 2 * (size_of::<PathBuf>() + path.as_os_str().len())
}
