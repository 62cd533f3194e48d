//! What a command changed, in brief, as far as can be told at once.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::disk::read_file;
use super::spool::slot_path;
use super::touch::{New, Old, Pinned};

const MAX_NAMES: usize = 5;
const REF_PLACES: [&str; 4] = ["HEAD", "refs", "packed-refs", "reftable"];

/// A file that was written and has its old length is compared with its old version, within these.
const MAX_COMPARED_BYTES: usize = 256 << 10;
const MAX_COMPARED_FILES: usize = 500;

/// Paths are from the root. Folders and git's own files are left out, but for `.git` itself,
/// which also stands for the refs in it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Changed {
    /// The first few, in order.
    pub names: Vec<PathBuf>,
    pub count: usize,
}

/// Gathers the changed files each time a command is settled, and whether each is new.
#[derive(Default)]
pub struct Tally(HashMap<OsString, bool>);

impl Tally {
    /// Past this the count falls short, so that a process cannot fill the server's memory.
    const MAX_PATHS: usize = 500_000;

    pub fn add(&mut self, root: &Path, pinned: &[Pinned], spool: Option<&Path>) {
        let mut compared = 0;
        let paths = pinned.iter().map(|each| &each.path);
        let whole: HashSet<_> = paths.filter(|path| path.ends_with(".git")).collect();
        for each in pinned {
            let Some(name) = name_of(root, each) else { continue };
            let is_itself = each.path.strip_prefix(root) == Ok(name);
            // A `.git` that comes or goes has a change of its own.
            if !is_itself && whole.contains(&root.join(name)) {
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
            if is_itself && each.new == New::Absent && self.0.get(name.as_os_str()) == Some(&true) {
                self.0.remove(name.as_os_str());
            } else if self.0.len() < Self::MAX_PATHS {
                let is_new = is_itself && matches!(each.old, Old::Absent);
                self.0.entry(name.into()).or_insert(is_new);
            }
        }
    }

    pub fn into_changed(self) -> Changed {
        let mut names: Vec<_> = self.0.into_keys().collect();
        let count = names.len();
        names.sort_unstable();
        Changed { count, names: names.into_iter().take(MAX_NAMES).map(PathBuf::from).collect() }
    }
}

/// The name by which the change is told, if it is.
fn name_of<'a>(root: &Path, pinned: &'a Pinned) -> Option<&'a Path> {
    let Ok(name) = pinned.path.strip_prefix(root) else {
        // Only the git directory is recorded outside the root.
        return is_ref(&pinned.path, pinned).then_some(Path::new(".git"));
    };
    match name.ancestors().skip(1).find(|folder| folder.ends_with(".git")) {
        Some(directory) => is_ref(name.strip_prefix(directory).ok()?, pinned).then_some(directory),
        None => (!is_only_folder(pinned) || name.ends_with(".git")).then_some(name),
    }
}

fn is_ref(name: &Path, pinned: &Pinned) -> bool {
    let is_lock = name.extension().is_some_and(|ending| ending == "lock");
    let has_place = name.iter().any(|part| REF_PLACES.iter().any(|place| part == *place));
    has_place && !is_lock && !is_only_folder(pinned)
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
