//! Compares steps with the disk, and makes them start from what is there.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::dir::Dir;
use nix::fcntl::OFlag;

use super::access::OpenedFolders;
use super::contents::Contents;
use super::current::{current_metadata, read_current};
use super::error::CommitError;
use super::git_index::{MAX_INDEX_BYTES, is_index, same_entries};
use super::git_path::GitPath;
use super::net::{is_mode_only, merged_mode};
use super::step::{Step, Version, same_content};
use super::writer::default_permissions;
use crate::fs::ConfinedPath;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Author {
    /// Each file must be exactly as the tool saw it.
    Tool,
    /// An undo or a restore, which passes over differences in which no work would be lost.
    Operator,
}

pub(super) struct Check<'a> {
    pub author: Author,
    pub contents: &'a Contents<'a>,
    pub opened: &'a OpenedFolders,
}

impl Check<'_> {
    /// Returns the steps that have something to do, with one for each missing parent folder.
    pub fn run(&self, steps: Vec<Step>) -> Result<Vec<Step>, CommitError> {
        let mut checked = Vec::new();
        for step in steps {
            let step = if step.is_folder() { self.folder(step)? } else { self.file(step)? };
            checked.extend(step);
        }
        add_missing_parents(&mut checked)?;
        check_names_are_free(&checked)?;
        check_repositories_go_whole(&checked)?;
        self.opened.add_closing_steps(&mut checked);
        Ok(checked)
    }

    fn folder(&self, step: Step) -> Result<Option<Step>, CommitError> {
        let found = look(&step.place, current_metadata)?.filter(|metadata| metadata.is_dir());
        let Some(metadata) = found else {
            return Ok(step.before.is_none().then_some(step));
        };
        let original = self.opened.original(&step.place.path);
        let current = original.unwrap_or(Version::folder(metadata.mode() & 0o7777));
        let is_wanted = step.before.is_some();
        Ok(Some(rebased(step, Some(current))).filter(|step| is_wanted && step.has_effect()))
    }

    fn file(&self, step: Step) -> Result<Option<Step>, CommitError> {
        if is_mode_only(&step) {
            let found = look(&step.place, current_metadata)?.filter(|metadata| metadata.is_file());
            let Some(metadata) = found else { return Ok(None) };
            let current = Version { mode: metadata.mode(), id: Version::UNREAD };
            return Ok(Some(rebased(step, Some(current))).filter(Step::has_effect));
        }
        // A folder that is in the way is looked at with the other names.
        let current = look(&step.place, |place| self.contents.version_at(place, step.before))?;
        let current = current.filter(|version| !version.is_folder());
        let is_known = current.is_none_or(|version| version.id != Version::UNKNOWN);
        if is_known && same_content(current, step.before) {
            return Ok(Some(rebased(step, current)));
        }
        if self.author == Author::Operator {
            if same_content(current, step.after) {
                let has_mode_left = step.before.is_some();
                let step = rebased(step, current);
                return Ok(Some(step).filter(|step| has_mode_left && step.has_effect()));
            }
            if is_present_object(&step, current) {
                return Ok(None);
            }
            if self.is_refreshed_index(&step, current) {
                return Ok(Some(rebased(step, current)));
            }
        }
        Err(CommitError::Moved(step.place.path))
    }

    fn is_refreshed_index(&self, step: &Step, current: Option<Version>) -> bool {
        let (Some(expected), Some(current)) = (step.before, current) else { return false };
        if !is_index(&step.place.path) {
            return false;
        }
        let found = read_current(&step.place, current.mode, MAX_INDEX_BYTES).unwrap_or_default();
        self.contents.read(&expected.id).is_ok_and(|expected| same_entries(&expected, &found))
    }
}

/// Git names an object by its content, so one that git has made again is as good as the old one.
fn is_present_object(step: &Step, current: Option<Version>) -> bool {
    step.before.is_none()
        && current.is_some()
        && GitPath::of(&step.place).is_some_and(|path| path.inner.starts_with("objects"))
}

/// Starts from `current`. Of its mode, only the bits that the step changes are changed.
fn rebased(mut step: Step, current: Option<Version>) -> Step {
    if let (Some(before), Some(after), Some(current)) = (step.before, &mut step.after, current) {
        after.mode = merged_mode(current.mode, before.mode, after.mode);
    }
    step.before = current;
    step
}

fn add_missing_parents(steps: &mut Vec<Step>) -> Result<(), CommitError> {
    let folders = steps.iter().filter(|step| step.is_folder());
    let mut known: HashSet<_> = folders.map(|step| step.place.path.clone()).collect();
    let mut missing = Vec::new();
    for step in steps.iter().filter(|step| is_addition(step)) {
        for parent in step.place.parents() {
            let is_new = known.insert(parent.path.clone());
            if !is_new || look(&parent, current_metadata)?.is_some_and(|found| found.is_dir()) {
                break;
            }
            let folder = Version::folder(default_permissions(0o777));
            missing.push(Step::new(parent, None, Some(folder)));
        }
    }
    steps.extend(missing);
    Ok(())
}

/// Whatever has the name of something that is added must be removed by the change, all of it.
fn check_names_are_free(steps: &[Step]) -> Result<(), CommitError> {
    let removals = steps.iter().filter(|step| step.after.is_none());
    let removed: HashSet<_> = removals.map(|step| step.place.path.as_path()).collect();
    let additions = steps.iter().filter(|step| is_addition(step));
    let mut queue: Vec<_> = additions.map(|step| step.place.clone()).collect();
    while let Some(place) = queue.pop() {
        let Some(metadata) = look(&place, current_metadata)? else { continue };
        if !removed.contains(place.path.as_path()) {
            return Err(CommitError::Moved(place.path));
        }
        if metadata.is_dir() {
            let inside = |path| ConfinedPath { base: place.base.clone(), path };
            queue.extend(look(&place, entries)?.into_iter().map(inside));
        }
    }
    Ok(())
}

/// A branch, a tag or a worktree that a repository has gained needs the objects that would go.
/// Further objects alone are no obstacle: an undo leaves those of the commits that it takes back.
fn check_repositories_go_whole(steps: &[Step]) -> Result<(), CommitError> {
    let removals = steps.iter().filter(|step| step.after.is_none());
    let removed: HashSet<_> = removals.clone().map(|step| step.place.path.as_path()).collect();
    let is_repository = |folder: &Path| {
        ["HEAD", "objects"].iter().all(|name| removed.contains(folder.join(name).as_path()))
    };
    let repositories = removals.filter(|step| step.is_folder() && is_repository(&step.place.path));
    let mut queue: Vec<_> = repositories.map(|step| step.place.clone()).collect();
    while let Some(place) = queue.pop() {
        let Some(metadata) = look(&place, current_metadata)? else { continue };
        let holds_objects = place.path.ends_with("lfs/objects")
            || place.path.ends_with("objects") && place.path.parent().is_some_and(is_repository);
        if !metadata.is_dir() && !removed.contains(place.path.as_path()) {
            return Err(CommitError::Moved(place.path));
        }
        if metadata.is_dir() && !holds_objects {
            let inside = |path| ConfinedPath { base: place.base.clone(), path };
            queue.extend(look(&place, entries)?.into_iter().map(inside));
        }
    }
    Ok(())
}

fn is_addition(step: &Step) -> bool {
    step.before.is_none() && step.after.is_some()
}

fn entries(folder: &ConfinedPath) -> io::Result<Vec<PathBuf>> {
    let mut listing = Dir::from_fd(folder.open(OFlag::O_RDONLY | OFlag::O_DIRECTORY)?.into())?;
    let mut paths = Vec::new();
    for entry in listing.iter() {
        let entry = entry?;
        let name = OsStr::from_bytes(entry.file_name().to_bytes());
        if name != "." && name != ".." {
            paths.push(folder.path.join(Path::new(name)));
        }
    }
    Ok(paths)
}

/// Names the place in the error.
pub(super) fn look<T>(
    place: &ConfinedPath,
    read: impl FnOnce(&ConfinedPath) -> io::Result<T>,
) -> Result<T, CommitError> {
    read(place).map_err(|error| CommitError::io(&place.path, error))
}
