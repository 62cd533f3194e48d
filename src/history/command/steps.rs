//! Saves the versions in a closed spool, and works out its steps.

use std::collections::HashMap;
use std::fs::File;
use std::path::Path;

use anyhow::Result;

use super::budget::{check_room, disk_bytes};
use super::disk::{Present, look};
use super::read_ahead::{ReadAhead, read_if_still};
use super::spool::{Closed, slot_path};
use super::touch::{Kept, New, Observed, Old, Pinned};
use crate::fs::{ConfinedPath, Stamp};
use crate::history::git_index::{MAX_INDEX_BYTES, is_index, same_entries};
use crate::history::objects::{ObjectId, VersionStore, hash_file, object_id};
use crate::history::step::{Step, Version};

/// What a command made is still in the project, and an undo keeps it. It is saved for diffs, so
/// past this much only its hash is.
const MAX_NEW_BYTES: u64 = 1 << 30;

/// A step, and what it costs to keep.
pub struct Weighed {
    pub step: Step,
    pub size: u64,
    pub is_bulk: bool,
}

#[derive(Default)]
pub struct Reckoning {
    pub steps: Vec<Weighed>,
    pub remarks: Vec<String>,
    /// Versions that were saved for a step which turned out to have no effect.
    pub spare: Vec<ObjectId>,
}

struct Saver<'a> {
    versions: &'a VersionStore,
    spool: &'a Path,
    spool_folder: File,
    read: ReadAhead<'a>,
    new_bytes: u64,
}

pub fn save(versions: &VersionStore, closed: &Closed, read: ReadAhead) -> Result<Reckoning> {
    let spool_folder = File::open(&closed.path)?;
    let mut saver = Saver { versions, spool: &closed.path, spool_folder, read, new_bytes: 0 };
    let mut outcome = Reckoning { remarks: closed.ending.remarks.clone(), ..Reckoning::default() };
    let mut pinned: Vec<_> = closed.ending.pinned.iter().collect();
    pinned.sort_unstable_by_key(|each| &each.path);
    let bases = || closed.origin.bases.iter().map(|base| &base.0);
    let mut lost = 0;
    for each in pinned {
        let base = bases().find(|base| **base == each.path);
        let beneath = ConfinedPath::beneath(bases(), &each.path).ok();
        let Some(place) = beneath.or_else(|| ConfinedPath::in_parent(base?)) else { continue };
        match &each.old {
            Old::Lost => {}
            Old::File(kept) if !saver.is_whole(kept) => lost += 1,
            _ => saver.add_steps(place, each, &mut outcome)?,
        }
    }
    if lost > 0 {
        outcome.remarks.push(format!("old versions damaged before they were stored: {lost}"));
    }
    find_moves(&mut outcome.steps, &closed.ending.pinned);
    Ok(outcome)
}

impl Saver<'_> {
    /// A power cut can take a kept file, or its content.
    fn is_whole(&self, kept: &Kept) -> bool {
        let metadata = slot_path(self.spool, kept.slot).symlink_metadata();
        metadata.is_ok_and(|file| file.is_file() && (file.len() > 0 || kept.seen.stamp.size == 0))
    }

    fn add_steps(
        &mut self,
        place: ConfinedPath,
        each: &Pinned,
        outcome: &mut Reckoning,
    ) -> Result<()> {
        let (before, old_size) = self.save_old(&each.old)?;
        let (after, new_size) = self.save_new(each, before)?;
        let size = old_size + new_size;
        let mut add = |before, after| {
            let step = Step::new(place.clone(), before, after);
            outcome.steps.push(Weighed { step, size, is_bulk: false });
        };
        match (before, after) {
            (Some(old), Some(new)) if old.is_folder() != new.is_folder() => {
                add(before, None);
                add(None, after);
            }
            (Some(old), Some(new)) if old == new || self.is_refresh(&each.path, old, new) => {
                outcome.spare.extend([old.id, new.id]);
            }
            (None, None) => {}
            _ => add(before, after),
        }
        Ok(())
    }

    fn save_old(&self, old: &Old) -> Result<(Option<Version>, u64)> {
        let (id, size) = match old {
            Old::Link(_, target) => (self.save_bytes(target)?, target.len() as u64),
            Old::File(kept) => {
                let path = slot_path(self.spool, kept.slot);
                (self.versions.adopt(&path)?, disk_bytes(&path.metadata()?))
            }
            _ => (Version::UNREAD, 0),
        };
        Ok((old.seen().map(|seen| Version { mode: seen.mode, id }), size))
    }

    fn save_new(
        &mut self,
        each: &Pinned,
        before: Option<Version>,
    ) -> Result<(Option<Version>, u64)> {
        let (mode, seen) = match each.new {
            New::Absent => return Ok((None, 0)),
            New::Present(seen) => (seen.mode, Some(seen)),
            New::Unknown(mode) => (mode, None),
        };
        if mode & libc::S_IFMT == libc::S_IFDIR || matches!(each.old, Old::Mode(_)) {
            return Ok((Some(Version { mode, id: Version::UNREAD }), 0));
        }
        let saved = seen.map(|seen| self.save_if_still(&each.path, &seen)).transpose()?.flatten();
        // Where it cannot be read, its stamp may still show that at most the mode changed.
        let is_unwritten = seen.zip(each.old.seen()).is_some_and(|(new, old)| new.is_like(&old));
        let guess = before.filter(|_| is_unwritten).map_or(Version::UNKNOWN, |old| old.id);
        let (id, size) = saved.unwrap_or((guess, 0));
        Ok((Some(Version { mode, id }), size))
    }

    /// `None` if the file cannot be read, or has changed since it was seen.
    fn save_if_still(&mut self, path: &Path, seen: &Observed) -> Result<Option<(ObjectId, u64)>> {
        let is_link = seen.kind() == libc::S_IFLNK;
        let read_link = || is_link.then(|| read_if_still(path, seen)).flatten();
        if let Some(bytes) = self.read.contents.get(path).cloned().or_else(read_link) {
            let id = object_id(&bytes);
            let size = bytes.len() as u64;
            let is_saved = self.fits(size) && self.versions.save(&id, &bytes).is_ok();
            return Ok(Some((id, self.count(is_saved, size))));
        }
        let is_as_seen = |present: &Present| present.stamp() == seen.stamp;
        let Some(present) = look(path).ok().flatten().filter(is_as_seen) else { return Ok(None) };

        let Ok(file) = present.open() else { return Ok(None) };
        let size = present.disk_bytes();
        let kept = self.fits(size).then(|| self.versions.keep(&file).ok()).flatten();
        let size = self.count(kept.is_some(), size);
        let id = kept.or_else(|| hash_file(&file).ok());
        let is_still = Stamp::of(&file.metadata()?) == seen.stamp;
        Ok(id.filter(|_| is_still).map(|id| (id, size)))
    }

    fn fits(&self, size: u64) -> bool {
        self.new_bytes + size <= MAX_NEW_BYTES && check_room(&self.spool_folder, size).is_ok()
    }

    /// Returns what the new version costs.
    fn count(&mut self, is_saved: bool, size: u64) -> u64 {
        let cost = if is_saved { size } else { 0 };
        self.new_bytes += cost;
        cost
    }

    fn save_bytes(&self, bytes: &[u8]) -> Result<ObjectId> {
        let id = object_id(bytes);
        self.versions.save(&id, bytes)?;
        Ok(id)
    }

    fn is_refresh(&self, path: &Path, old: Version, new: Version) -> bool {
        let read = |version: Version| {
            self.versions.size(&version.id).ok().filter(|size| *size <= MAX_INDEX_BYTES)?;
            self.versions.read(&version.id).ok()
        };
        let has_same_entries = |(old, new): (Vec<u8>, Vec<u8>)| same_entries(&old, &new);
        old.id != new.id && is_index(path) && read(old).zip(read(new)).is_some_and(has_same_entries)
    }
}

/// A file has simply moved if its inode is at a new path, with the same content.
fn find_moves(steps: &mut [Weighed], pinned: &[Pinned]) {
    let by_path: HashMap<_, _> = pinned.iter().map(|each| (&each.path, each)).collect();
    let mut removed = HashMap::new();
    for Weighed { step, .. } in steps.iter().filter(|each| !each.step.is_folder()) {
        if let (Some(old), None, Some(seen)) =
            (step.before, step.after, by_path[&step.place.path].old.seen())
        {
            removed.insert((seen.stamp.inode, old.id), step.place.path.clone());
        }
    }
    for Weighed { step, .. } in steps.iter_mut().filter(|each| !each.step.is_folder()) {
        if let (None, Some(new), New::Present(seen)) =
            (step.before, step.after, by_path[&step.place.path].new)
        {
            step.moved_from = removed.remove(&(seen.stamp.inode, new.id));
        }
    }
}
