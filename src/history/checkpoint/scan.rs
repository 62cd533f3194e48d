//! Lists what a checkpoint will hold, reading no content, so that a project past the limits is turned down early.
//!
//! It works from open folders. That spares a path lookup for each file, and a command that swaps a folder for a
//! symbolic link cannot lead it outside.

use std::borrow::Borrow;
use std::ffi::{OsStr, OsString};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::panic::resume_unwind;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use anyhow::{Result, ensure};
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use nix::dir::Dir;
use nix::fcntl::{AtFlags, OFlag};
use nix::sys::stat::fstatat;

use super::listing::NO_STAMP;
use crate::fs::{Stamp, read_entry, work_tree_top};
use crate::history::tracked::Tracked;
use crate::linux::files::{open_base, open_beneath};

/// A larger file is left out.
pub const MAX_FILE_BYTES: usize = 8 << 20;
const MAX_TOTAL_BYTES: usize = 1 << 30;
const MAX_ENTRIES: usize = 200_000;
/// Each level holds a file descriptor and a stack frame. What lies deeper is left out.
const MAX_DEPTH: usize = 100;
const MAX_THREADS: usize = 8;
const MAX_RULE_BYTES: usize = 1 << 20;

pub struct Node {
    pub name: OsString,
    pub mode: u32,
    pub stamp: u64,
    pub children: Vec<Node>,
}

pub fn scan(root: &Path, tracked: &Tracked) -> Result<Vec<Node>> {
    let scan = Scan {
        tracked,
        started: jiff::Timestamp::now(),
        entries: AtomicUsize::new(0),
        bytes: AtomicUsize::new(0),
        spare_threads: AtomicUsize::new(
            thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS) - 1,
        ),
    };
    let rules = inherited_rules(root);
    scan.folder(open_base(root)?, Path::new("."), root.to_owned(), Some(rules.iter().collect()), 0)
}

struct Scan<'a> {
    tracked: &'a Tracked,
    started: jiff::Timestamp,
    entries: AtomicUsize,
    bytes: AtomicUsize,
    spare_threads: AtomicUsize,
}

impl Scan<'_> {
    /// `rules` has the outermost first. An ignored folder has none: there, only what git tracks counts.
    fn folder(
        &self,
        parent: impl AsFd,
        name: &Path,
        mut path: PathBuf,
        rules: Option<Vec<&Gitignore>>,
        depth: usize,
    ) -> Result<Vec<Node>> {
        let opened = open_beneath(parent, name, OFlag::O_RDONLY | OFlag::O_DIRECTORY);
        // One that is unreadable, or has just gone, counts as empty.
        let Ok(opened) = opened else { return Ok(Vec::new()) };
        let mut folder = Dir::from_fd(opened.into())?;
        let listed = folder.iter().map_while(Result::ok).take(MAX_ENTRIES + 3);
        let mut names: Vec<_> = listed
            .map(|entry| OsStr::from_bytes(entry.file_name().to_bytes()).to_owned())
            .collect();
        check_limits(names.len().saturating_sub(2), 0)?;
        names.sort_unstable();
        let has_rules = names.iter().any(|name| matches!(name.as_bytes(), b".gitignore" | b".git"));
        let own_rules = has_rules.then(|| read_rules(&folder, &path));
        let rules: Option<Vec<_>> =
            rules.map(|rules| rules.into_iter().chain(&own_rules).collect());
        let ignores = |path: &Path, is_folder| {
            rules.as_ref().is_none_or(|rules| is_ignored(rules, path, is_folder))
        };

        let (mut nodes, mut bytes) = (Vec::with_capacity(names.len()), 0);
        for name in
            names.into_iter().filter(|name| !matches!(name.as_bytes(), b"." | b".." | b".git"))
        {
            let Ok(status) = fstatat(&folder, name.as_os_str(), AtFlags::AT_SYMLINK_NOFOLLOW)
            else {
                continue;
            };
            let (is_folder, stamp) = match status.st_mode & libc::S_IFMT {
                libc::S_IFDIR if depth < MAX_DEPTH => (true, NO_STAMP),
                libc::S_IFREG | libc::S_IFLNK if status.st_size as usize <= MAX_FILE_BYTES => {
                    (false, self.digest(Stamp::from(&status)))
                }
                _ => continue,
            };
            path.push(&name);
            if !ignores(&path, is_folder) || self.tracked.contains(&path) {
                bytes += status.st_size as usize;
                nodes.push(Node { name, mode: status.st_mode, stamp, children: Vec::new() });
            }
            path.pop();
        }
        let add = |total: &AtomicUsize, amount| total.fetch_add(amount, Relaxed) + amount;
        check_limits(add(&self.entries, nodes.len()), add(&self.bytes, bytes))?;

        let folder = folder.as_fd();
        let subfolders =
            nodes.iter_mut().filter(|node| node.mode & libc::S_IFMT == libc::S_IFDIR).collect();
        self.share(subfolders, |node| {
            let path = path.join(&node.name);
            let rules = rules.clone().filter(|_| !ignores(&path, true));
            node.children = self.folder(folder, Path::new(&node.name), path, rules, depth + 1)?;
            Ok(())
        })?;
        Ok(nodes)
    }

    /// Visits each node, with the help of whatever OS threads are spare.
    fn share(
        &self,
        nodes: Vec<&mut Node>,
        visit: impl Fn(&mut Node) -> Result<()> + Sync,
    ) -> Result<()> {
        let wanted = nodes.len().saturating_sub(1);
        let queue = Mutex::new(nodes.into_iter());
        let work = || std::iter::from_fn(|| queue.lock().ok()?.next()).try_for_each(&visit);
        let help = || work().inspect(|()| _ = self.spare_threads.fetch_add(1, Relaxed));
        let take_spare = |_: &usize| {
            self.spare_threads.fetch_update(Relaxed, Relaxed, |spare| spare.checked_sub(1)).is_ok()
        };
        thread::scope(|scope| {
            let start = |_| thread::Builder::new().spawn_scoped(scope, help).ok();
            let helpers: Vec<_> = (0..wanted).take_while(take_spare).filter_map(start).collect();
            work()?;
            helpers
                .into_iter()
                .try_for_each(|helper| helper.join().unwrap_or_else(|panic| resume_unwind(panic)))
        })
    }

    fn digest(&self, stamp: Stamp) -> u64 {
        if !stamp.is_settled_at(self.started) {
            return NO_STAMP;
        }
        BuildHasherDefault::<DefaultHasher>::default().hash_one(stamp)
    }
}

fn check_limits(entries: usize, bytes: usize) -> Result<()> {
    ensure!(
        entries <= MAX_ENTRIES && bytes <= MAX_TOTAL_BYTES,
        "the project is too large for a checkpoint (over {MAX_ENTRIES} files or {} GiB); list generated folders \
         in .gitignore",
        MAX_TOTAL_BYTES >> 30
    );
    Ok(())
}

fn is_ignored(rules: &[impl Borrow<Gitignore>], path: &Path, is_folder: bool) -> bool {
    let mut verdicts = rules.iter().rev().map(|rules| rules.borrow().matched(path, is_folder));
    verdicts.find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore())
}

/// A line that does not parse is skipped, as git skips it.
fn read_rules(folder: impl AsFd, path: &Path) -> Gitignore {
    let mut builder = GitignoreBuilder::new(path);
    for file in [".git/info/exclude", ".gitignore"] {
        let bytes =
            read_entry(&folder, Path::new(file), libc::S_IFREG, MAX_RULE_BYTES).unwrap_or_default();
        for line in String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').lines() {
            let _ = builder.add_line(None, line);
        }
    }
    builder.build().unwrap_or_else(|_| Gitignore::empty())
}

/// The rules of the repository that the root is a subfolder of. One that ignores the root says nothing of its files.
fn inherited_rules(root: &Path) -> Vec<Gitignore> {
    let top = work_tree_top(root).unwrap_or(root);
    let ancestors: Vec<_> = root.ancestors().take_while(|folder| folder.starts_with(top)).collect();
    let mut rules = Vec::new();
    for pair in ancestors.windows(2).rev() {
        rules.extend(open_base(pair[1]).map(|folder| read_rules(folder, pair[1])));
        if is_ignored(&rules, pair[0], true) {
            return Vec::new();
        }
    }
    rules
}
