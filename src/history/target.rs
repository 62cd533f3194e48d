//! What a restore should leave on disk, and the steps that lead there.

use std::collections::{BTreeMap, HashMap};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::access::OpenedFolders;
use super::check::look;
use super::current::{current_metadata, current_version};
use super::selection::Made;
use super::step::{Step, Version, same_content};
use crate::fs::ConfinedPath;

/// When a version is brought back.
#[derive(Clone, Copy, Debug)]
pub(super) enum Condition {
    /// Whatever is there. Something of another kind in the way stops the restore.
    Always,
    /// If nothing is there, or still the content that a command left.
    IfStill(Version),
    /// If nothing is there. Something of another kind in the way stops the restore.
    IfMissing,
    /// If nothing is there or in the way.
    IfFree,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Wanted {
    /// With the id `UNREAD`, only the mode of a file that is there.
    pub version: Version,
    pub condition: Condition,
}

pub(super) struct Target<'a> {
    root: &'a Path,
    /// By absolute path, so a folder comes just before what is in it.
    wanted: BTreeMap<PathBuf, Wanted>,
    /// The change that each version was found in.
    origins: HashMap<PathBuf, Made>,
}

impl<'a> Target<'a> {
    pub fn new(root: &'a Path) -> Self {
        Self { root, wanted: BTreeMap::new(), origins: HashMap::new() }
    }

    pub fn want(&mut self, path: &Path, version: Version, condition: Condition) {
        let is_folder = version.is_folder();
        let version = if is_folder { Version::folder(version.permissions()) } else { version };
        if !is_folder {
            self.forget(path);
        }
        for parent in path.ancestors().skip(1) {
            if self.wanted.get(parent).is_some_and(|other| !other.version.is_folder()) {
                self.wanted.remove(parent);
            }
        }
        if path != self.root {
            self.wanted.insert(path.to_owned(), Wanted { version, condition });
        }
    }

    pub fn credit(&mut self, path: &Path, origin: &Made) {
        self.origins.insert(path.to_owned(), origin.clone());
    }

    /// The changes that the versions of these steps were found in.
    pub fn origins(&self, steps: &[Step]) -> Vec<Made> {
        steps.iter().filter_map(|step| self.origins.get(&step.place.path)).cloned().collect()
    }

    pub fn get(&self, path: &Path) -> Option<Wanted> {
        self.wanted.get(path).copied()
    }

    /// Forgets the path and all beneath it.
    pub fn forget(&mut self, path: &Path) {
        let onwards = self.wanted.range(path.to_owned()..).map(|(other, _)| other);
        let beneath: Vec<_> =
            onwards.take_while(|other| other.starts_with(path)).cloned().collect();
        for other in beneath {
            self.wanted.remove(&other);
        }
    }

    /// A restore removes nothing, so it refuses to replace a folder with a file, or the reverse.
    pub fn steps(&self) -> Result<Vec<Step>> {
        let place = |path: &PathBuf| ConfinedPath { base: self.root.into(), path: path.clone() };
        let places: Vec<_> = self.wanted.iter().map(|(path, one)| (place(path), *one)).collect();
        let opened = OpenedFolders::around(
            places.iter().map(|(place, one)| (place, one.version.is_folder())),
        );
        let mut steps = Vec::new();
        for (place, wanted) in places {
            match (obstacle(&place, wanted.version)?, wanted.condition) {
                (None, _) => steps.extend(step_towards(place, wanted, &opened)?),
                (Some(_), Condition::IfFree) => {}
                (Some(obstacle), _) => {
                    bail!("{obstacle}, so nothing was touched; move it away first")
                }
            }
        }
        Ok(steps)
    }
}

fn step_towards(place: ConfinedPath, one: Wanted, opened: &OpenedFolders) -> Result<Option<Step>> {
    let Wanted { version, condition } = one;
    let has_content = version.id != Version::UNREAD;
    let Some(found) = look(&place, current_metadata)? else {
        let can_be_made = has_content || version.is_folder();
        return Ok(can_be_made.then(|| Step::new(place, None, Some(version))));
    };
    let current = match condition {
        Condition::IfMissing | Condition::IfFree => return Ok(None),
        _ if has_content => look(&place, current_version)?,
        _ if found.is_symlink() => return Ok(None),
        _ => opened.original(&place.path).or(Some(Version { mode: found.mode(), ..version })),
    };
    let is_later_work = match condition {
        Condition::IfStill(left) if has_content => !same_content(current, Some(left)),
        Condition::IfStill(left) => current != Some(left),
        _ => false,
    };
    let step = Step::new(place, current, Some(version));
    Ok(Some(step).filter(|step| step.has_effect() && !is_later_work))
}

/// Names what is of another kind, at the path or above it.
fn obstacle(place: &ConfinedPath, version: Version) -> Result<Option<String>> {
    let mut is_folder_wanted = version.is_folder();
    for place in [place.clone()].into_iter().chain(place.parents()) {
        let Some(found) = look(&place, current_metadata)? else {
            is_folder_wanted = true;
            continue;
        };
        let lost_kind = match is_folder_wanted {
            true if !found.is_dir() => "folder",
            false if !found.is_file() && !found.is_symlink() => "file",
            _ => break,
        };
        return Ok(Some(format!("{} is no longer a {lost_kind}", place.path.display())));
    }
    Ok(None)
}
