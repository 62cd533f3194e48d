//! Lists what a checkpoint will hold, reading no content, so that a project past the limits is turned down early.
//!
//! It works from open folders. That spares a path lookup for each file, and a command that swaps a folder for a
//! symbolic link cannot lead it outside.

use std::ffi::{OsStr, OsString};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use nix::dir::Dir;
use nix::fcntl::{AtFlags, OFlag};
use nix::sys::stat::{FileStat, fstatat};

use super::listing::NO_STAMP;
use crate::workspace::place::{open_base, open_beneath, read_entry};

/// A larger file is left out.
pub const MAX_FILE_BYTES: usize = 8 << 20;
const MAX_TOTAL_BYTES: usize = 1 << 30;
const MAX_ENTRIES: usize = 200_000;
/// Each level holds a file descriptor and a stack frame. What lies deeper is left out.
const MAX_DEPTH: usize = 100;
const MAX_RULE_BYTES: usize = 1 << 20;

pub struct Node {
    pub name: OsString,
    pub mode: u32,
    pub stamp: u64,
    pub children: Vec<Node>,
}

pub fn scan(root: &Path) -> Result<Vec<Node>> {
    let started = jiff::Timestamp::now().as_nanosecond();
    let mut scan = Scan { path: root.to_owned(), rules: inherited_rules(root), started, entries: 0, bytes: 0 };
    scan.folder(open_base(root)?, Path::new("."), 0)
}

struct Scan {
    path: PathBuf,
    /// Outermost first.
    rules: Vec<Gitignore>,
    started: i128,
    entries: usize,
    bytes: usize,
}

impl Scan {
    fn folder(&mut self, parent: impl AsFd, name: &Path, depth: usize) -> Result<Vec<Node>> {
        let opened = open_beneath(parent, name, OFlag::O_RDONLY | OFlag::O_DIRECTORY);
        // One that is unreadable, or has just gone, counts as empty.
        let Ok(opened) = opened else { return Ok(Vec::new()) };
        let mut folder = Dir::from_fd(opened.into())?;
        let listed = folder.iter().map_while(Result::ok).take(MAX_ENTRIES + 3);
        let mut names: Vec<_> =
            listed.map(|entry| OsStr::from_bytes(entry.file_name().to_bytes()).to_owned()).collect();
        self.check_limits(names.len().saturating_sub(2))?;
        names.sort_unstable();
        let inherited = self.rules.len();
        if names.iter().any(|name| name == ".gitignore" || name == ".git") {
            self.rules.push(read_rules(&folder, &self.path));
        }
        let mut nodes = Vec::with_capacity(names.len());
        for name in names.into_iter().filter(|name| !matches!(name.as_bytes(), b"." | b".." | b".git")) {
            self.path.push(&name);
            nodes.extend(self.entry(&folder, name, depth)?);
            self.path.pop();
        }
        self.rules.truncate(inherited);
        Ok(nodes)
    }

    fn entry(&mut self, folder: &Dir, name: OsString, depth: usize) -> Result<Option<Node>> {
        let Ok(status) = fstatat(folder, name.as_os_str(), AtFlags::AT_SYMLINK_NOFOLLOW) else { return Ok(None) };
        let (mode, size) = (status.st_mode, status.st_size as usize);
        let is_folder = match mode & libc::S_IFMT {
            libc::S_IFDIR if depth < MAX_DEPTH => true,
            libc::S_IFREG | libc::S_IFLNK if size <= MAX_FILE_BYTES => false,
            _ => return Ok(None),
        };
        if is_ignored(&self.rules, &self.path, is_folder) {
            return Ok(None);
        }
        self.entries += 1;
        self.bytes += size;
        self.check_limits(self.entries)?;
        let children = if is_folder { self.folder(folder, Path::new(&name), depth + 1)? } else { Vec::new() };
        let stamp = if is_folder { NO_STAMP } else { self.stamp(&status) };
        Ok(Some(Node { name, mode, stamp, children }))
    }

    fn check_limits(&self, entries: usize) -> Result<()> {
        ensure!(
            entries <= MAX_ENTRIES && self.bytes <= MAX_TOTAL_BYTES,
            "the project is too large for a checkpoint (over {MAX_ENTRIES} files or {} GiB); list generated folders \
             in .gitignore",
            MAX_TOTAL_BYTES >> 30
        );
        Ok(())
    }

    fn stamp(&self, status: &FileStat) -> u64 {
        // A file written within the current tick of its file system's clock can change again and keep its times.
        let tick = if status.st_ctime_nsec == 0 { 2_000_000_000 } else { 20_000_000 };
        let changed = i128::from(status.st_ctime) * 1_000_000_000 + i128::from(status.st_ctime_nsec);
        if changed + tick > self.started {
            return NO_STAMP;
        }
        let facts = (changed, status.st_mtime, status.st_mtime_nsec, status.st_size, status.st_ino);
        BuildHasherDefault::<DefaultHasher>::default().hash_one(facts)
    }
}

fn is_ignored(rules: &[Gitignore], path: &Path, is_folder: bool) -> bool {
    let mut verdicts = rules.iter().rev().map(|rules| rules.matched(path, is_folder));
    verdicts.find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore())
}

/// A line that does not parse is skipped, as git skips it.
fn read_rules(folder: impl AsFd, path: &Path) -> Gitignore {
    let mut builder = GitignoreBuilder::new(path);
    for file in [".git/info/exclude", ".gitignore"] {
        let bytes = read_entry(&folder, Path::new(file), libc::S_IFREG, MAX_RULE_BYTES).unwrap_or_default();
        for line in String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').lines() {
            let _ = builder.add_line(None, line);
        }
    }
    builder.build().unwrap_or_else(|_| Gitignore::empty())
}

/// The rules of the repository that the root is a subfolder of. One that ignores the root says nothing of its files.
fn inherited_rules(root: &Path) -> Vec<Gitignore> {
    let ancestors: Vec<_> = root.ancestors().collect();
    let top = ancestors.iter().position(|folder| folder.join(".git").exists()).unwrap_or(0);
    let mut rules = Vec::new();
    for pair in ancestors[..=top].windows(2).rev() {
        rules.extend(open_base(pair[1]).map(|folder| read_rules(folder, pair[1])));
        if is_ignored(&rules, pair[0], true) {
            return Vec::new();
        }
    }
    rules
}
