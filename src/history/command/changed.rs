//! What a command changed, in brief, as far as can be told at once.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::disk::read_file;
use super::spool::slot_path;
use super::touch::{New, Old, Pinned};

const MAX_NAMES: usize = 5;

/// A file that was written and has its old length is compared with its old version, within these.
const MAX_COMPARED_BYTES: usize = 256 << 10;
const MAX_COMPARED_FILES: usize = 500;

/// Paths are from the root. Folders and git's own files are left out, but for `.git` itself.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Changed {
    /// The first few, in order.
    pub names: Vec<PathBuf>,
    pub count: usize,
}

/// Gathers the changed files each time a command is settled, and whether each is new.
#[derive(Default)]
pub struct Tally(BTreeMap<PathBuf, bool>);

impl Tally {
    /// Past this the count falls short, so that a process cannot fill the server's memory.
    const MAX_PATHS: usize = 500_000;

    pub fn add(&mut self, root: &Path, pinned: &[Pinned], spool: Option<&Path>) {
        let mut compared = 0;
        for each in pinned {
            let Ok(name) = each.path.strip_prefix(root) else { continue };
            let is_of_git = name.ancestors().skip(1).any(|folder| folder.ends_with(".git"));
            if is_of_git || is_only_folder(each) && !name.ends_with(".git") {
                continue;
            }
            if let (Old::File(kept), New::Present(now), Some(spool)) = (&each.old, each.new, spool)
                && (kept.seen.mode, kept.seen.stamp.size) == (now.mode, now.stamp.size)
            {
                compared += 1;
                let can_compare = compared <= MAX_COMPARED_FILES;
                let is_same = || has_same_content(&each.path, &slot_path(spool, kept.slot));
                if can_compare.then(is_same).flatten().unwrap_or(kept.seen.is_like(&now)) {
                    continue;
                }
            }
            if each.new == New::Absent && self.0.get(name) == Some(&true) {
                self.0.remove(name);
            } else if self.0.len() < Self::MAX_PATHS {
                self.0.entry(name.to_owned()).or_insert(matches!(each.old, Old::Absent));
            }
        }
    }

    pub fn into_changed(self) -> Changed {
        Changed { count: self.0.len(), names: self.0.into_keys().take(MAX_NAMES).collect() }
    }
}

fn is_only_folder(pinned: &Pinned) -> bool {
    let leaves_no_file = match pinned.new {
        New::Present(seen) => seen.kind() == libc::S_IFDIR,
        New::Absent | New::Unknown(_) => true,
    };
    matches!(pinned.old, Old::Absent | Old::Folder(_)) && leaves_no_file
}

fn has_same_content(path: &Path, kept: &Path) -> Option<bool> {
    let content = read_file(path, MAX_COMPARED_BYTES)?;
    kept.symlink_metadata().ok().filter(|metadata| metadata.is_file())?;
    Some(std::fs::read(kept).ok()? == content)
}
