//! Finds the other names of a file, since a write through one changes a protected one too.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::git_directory::exists_now;
use super::names::is_in_packages;

/// Only a walk can find the names. Its result lasts this long, or so many times as long as it took.
const SHORTEST_LIFE: Duration = Duration::from_secs(2);
const LIFE_PER_WALK: u32 = 50;

type Names = HashMap<(u64, u64), Vec<PathBuf>>;

pub(super) struct HardLinks {
    bases: Vec<PathBuf>,
    /// With the time at which they are to be found afresh.
    found: Option<(Names, Instant)>,
}

impl HardLinks {
    /// Touches no disk.
    pub fn new(bases: Vec<PathBuf>) -> Self {
        Self { bases, found: None }
    }

    /// Leaves out the names in package folders, tagged caches and git's objects.
    pub fn other_names(&mut self, path: &Path) -> Vec<PathBuf> {
        let Some(file) = identity_if_linked(path) else { return Vec::new() };
        let start = Instant::now();
        self.found.take_if(|(_, expiry)| *expiry < start);
        let (names, _) = self.found.get_or_insert_with(|| {
            let names = walk(self.bases.clone());
            (names, Instant::now() + SHORTEST_LIFE.max(start.elapsed() * LIFE_PER_WALK))
        });
        let is_other = |name: &&PathBuf| *name != path && identity_if_linked(name) == Some(file);
        names.get(&file).into_iter().flatten().filter(is_other).cloned().collect()
    }
}

fn walk(mut folders: Vec<PathBuf>) -> Names {
    let mut names = Names::new();
    while let Some(folder) = folders.pop() {
        for entry in folder.read_dir().into_iter().flatten().flatten() {
            let path = entry.path();
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                folders.extend(is_worth_walking(&path).then_some(path));
            } else if let Some(file) = identity_if_linked(&path) {
                names.entry(file).or_default().push(path);
            }
        }
    }
    names
}

fn is_worth_walking(folder: &Path) -> bool {
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    !is_in_packages(&[&name])
        && !folder.ends_with(".git/objects")
        && !exists_now(&folder.join("CACHEDIR.TAG"))
}

fn identity_if_linked(path: &Path) -> Option<(u64, u64)> {
    let file = path.symlink_metadata().ok().filter(|file| file.is_file() && file.nlink() > 1)?;
    Some((file.dev(), file.ino()))
}
