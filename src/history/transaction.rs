//! All or none: save, journal, write, and roll back after a failure.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::path::PathBuf;

use nix::fcntl::OFlag;

use super::access::open_as_owner;
use super::check::look;
use super::contents::Contents;
use super::current::read_current;
use super::error::CommitError;
use super::journal::{self, Pending};
use super::net::is_mode_only;
use super::objects::object_id;
use super::project::{JobRef, Workspace};
use super::rollback::Interrupted;
use super::step::{Step, Version};
use super::writer::Writer;
use crate::fs::ConfinedPath;

/// Steps that have been checked against the disk, under the lock on their paths.
pub(super) struct Transaction<'a> {
    pub job: &'a JobRef,
    /// The changes that this one takes back.
    pub undoes: &'a [i64],
    pub steps: Vec<Step>,
    /// Files that are to be parted from their other names.
    pub detached: HashSet<PathBuf>,
    /// New content that is written already, by the path that it is for.
    pub drafts: &'a HashMap<PathBuf, File>,
    pub contents: &'a Contents<'a>,
}

impl Transaction<'_> {
    pub fn run(mut self, project: &Workspace) -> Result<(), CommitError> {
        let pending = self.begin(project)?;
        let writer = Writer::new(&pending.steps, pending.time, self.contents);
        let written = writer.detaching(&self.detached).with_drafts(self.drafts).run();
        let finished = written.and_then(|()| Ok(journal::finish(&project.store, pending.id)?));
        let Err(cause) = finished else { return Ok(()) };
        match Interrupted::survey(&project.store, &pending).and_then(Interrupted::roll_back) {
            Ok(()) => Err(cause),
            Err(rollback) => {
                Err(CommitError::Incomplete { cause: cause.into(), rollback: rollback.into() })
            }
        }
    }

    /// Saves both versions of each file and journals the steps. The project does not change yet.
    pub fn begin(&mut self, project: &Workspace) -> Result<Pending, CommitError> {
        let mut size = 0;
        for step in self.steps.iter().filter(|step| !step.is_folder() && !is_mode_only(step)) {
            size += match step.before {
                Some(before) if self.contents.has(&before.id) => self.contents.save(&before.id)?,
                Some(before) => self.keep(&step.place, before)?,
                None => 0,
            };
            let Some(after) = step.after else { continue };
            if !self.contents.has(&after.id) {
                let reason = "cannot be brought back, because that version is no longer kept";
                return Err(CommitError::refused(&step.place.path, reason));
            }
            size += self.contents.save(&after.id)?;
        }
        let steps = std::mem::take(&mut self.steps);
        Ok(journal::begin(project, self.job, self.undoes, steps, size as usize)?)
    }

    /// Saves what is on disk, which must be `version`. Returns its size.
    fn keep(&self, place: &ConfinedPath, version: Version) -> Result<u64, CommitError> {
        let versions = &self.contents.versions;
        let id = if version.is_file() {
            versions.keep(&look(place, |place| open_as_owner(place, OFlag::O_RDONLY))?)?
        } else {
            let target = look(place, |place| read_current(place, version.mode, 0))?;
            let id = object_id(&target);
            versions.save(&id, &target)?;
            id
        };
        if id != version.id {
            return Err(CommitError::Moved(place.path.clone()));
        }
        Ok(versions.size(&id)?)
    }
}
