//! Finds the other names of a file with hard links, since a write through one changes them all.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::disk::{Present, look, names_in};
use super::zones::{Zone, Zones};
use crate::history::project::Workspace;

/// The names of each kept file that has several. Only a walk can find them, so it is made once,
/// when a command first threatens such a file.
pub struct OtherNames(HashMap<(u64, u64), Vec<PathBuf>>);

impl OtherNames {
    pub fn find(zones: &mut Zones) -> Self {
        let mut names: HashMap<_, Vec<_>> = HashMap::new();
        let mut folders = zones.bases().to_vec();
        while let Some(folder) = folders.pop() {
            for name in names_in(&folder).unwrap_or_default() {
                let path = folder.join(name);
                let Ok(Some(present)) = look(&path) else { continue };
                if present.has_other_names() {
                    names.entry(identity(&present)).or_default().push(path);
                } else if present.is_folder() && is_worth_walking(zones, &path) {
                    folders.push(path);
                }
            }
        }
        Self(names)
    }

    pub fn of(&self, file: &Present) -> Vec<PathBuf> {
        self.0.get(&identity(file)).cloned().unwrap_or_default()
    }
}

/// For a file tool: each of the paths that has other names in the project, with one of those.
pub fn other_names_of(project: &Workspace, paths: &[PathBuf]) -> Vec<(PathBuf, PathBuf)> {
    let root = &project.root;
    let mut zones =
        Zones::new(project.store.clone(), project.project, root.clone(), vec![root.clone()]);
    let mut found = None;
    let mut pairs = Vec::new();
    for path in paths {
        if let Ok(Some(present)) = look(path)
            && present.has_other_names()
            && zones.of_file(path).is_kept()
        {
            let names = found.get_or_insert_with(|| OtherNames::find(&mut zones)).of(&present);
            let others = names.into_iter().filter(|name| name != path);
            pairs.extend(others.map(|name| (path.clone(), name)));
        }
    }
    pairs
}

/// What the names of a file with several have in common.
pub fn identity_if_linked(path: &Path) -> Option<(u64, u64)> {
    look(path).ok()?.filter(Present::has_other_names).as_ref().map(identity)
}

fn is_worth_walking(zones: &mut Zones, folder: &Path) -> bool {
    matches!(zones.of_folder(folder), Zone::Sources | Zone::Git)
}

fn identity(file: &Present) -> (u64, u64) {
    (file.stamp().device, file.stamp().inode)
}
