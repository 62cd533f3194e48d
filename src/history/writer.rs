//! Carries steps out on disk.
//!
//! All new content is staged before the first file is replaced, so a full disk stops a change while
//! nothing has happened. A swap then replaces each file, and readers never see half of one. Where a
//! new inode would lose something (hard links, the owner, an attribute), the file is overwritten in
//! place instead.

use std::collections::{HashMap, HashSet, VecDeque};
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, ErrorKind, Seek};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag};
use nix::sys::stat::{Mode, mkdirat};
use nix::unistd::{UnlinkatFlags, linkat, symlinkat, unlinkat};

use super::access::{OWNER_ALL, change_mode, open_as_owner};
use super::contents::Contents;
use super::error::CommitError;
use super::limits::CHANGE_LIMITS;
use super::schedule::{Action, Schedule};
use super::staged::{
    Staged, StepFailure, copy_identity, expect, holds, is_out_of_space, set_permissions,
};
use super::step::{Step, Version};
use crate::fs::ConfinedPath;
use crate::linux::files::{flush_file_system, reserve, start_write_out, umask, write_out};

/// So many staged files may be on their way to the device at once. Each holds a descriptor.
const MAX_UNWRITTEN: usize = 32;

pub(super) fn default_permissions(widest: u32) -> u32 {
    widest & !umask()
}

pub(super) struct Writer<'a> {
    steps: &'a [Step],
    schedule: Schedule<'a>,
    /// Names the staged files, so that they can be found after a crash.
    token: i64,
    contents: &'a Contents<'a>,
    /// Files that are to be parted from their other names, and not overwritten in place.
    detached: Option<&'a HashSet<PathBuf>>,
    /// New content that is written already, by the path that it is for.
    drafts: Option<&'a HashMap<PathBuf, File>>,
    /// The positions of the steps that turned out to need an overwrite.
    in_place: HashSet<usize>,
    /// Staged files that the device may not have yet, oldest first.
    unwritten: VecDeque<File>,
}

impl<'a> Writer<'a> {
    pub fn new(steps: &'a [Step], token: i64, contents: &'a Contents<'a>) -> Self {
        let schedule = Schedule::new(steps);
        Self {
            steps,
            schedule,
            token,
            contents,
            detached: None,
            drafts: None,
            in_place: HashSet::new(),
            unwritten: VecDeque::new(),
        }
    }

    pub fn detaching(self, paths: &'a HashSet<PathBuf>) -> Self {
        Self { detached: Some(paths), ..self }
    }

    pub fn with_drafts(self, drafts: &'a HashMap<PathBuf, File>) -> Self {
        Self { drafts: Some(drafts), ..self }
    }

    pub fn run(mut self) -> Result<(), CommitError> {
        for (action, position) in self.actions() {
            self.perform(action, position)?;
        }
        Ok(())
    }

    pub fn actions(&self) -> Vec<(Action, usize)> {
        self.schedule.actions(self.is_large())
    }

    pub fn perform(&mut self, action: Action, position: usize) -> Result<(), CommitError> {
        let path = &self.steps[position].place.path;
        self.try_perform(action, position).map_err(|failure| match failure {
            StepFailure::Stale => CommitError::Moved(path.clone()),
            StepFailure::Io(error) => CommitError::io(path, error),
        })
    }

    pub fn staged(&self, position: usize) -> Staged<'a> {
        let step = &self.steps[position];
        let name = format!(".notioncode-{:x}-{position}.tmp", self.token);
        let path = self.schedule.staging_folder(step).join(name);
        Staged { step, place: ConfinedPath { base: step.place.base.clone(), path } }
    }

    /// So many files are quicker to flush all together than one by one.
    fn is_large(&self) -> bool {
        self.steps.len() > 4 * CHANGE_LIMITS.files
    }

    fn try_perform(&mut self, action: Action, position: usize) -> Result<(), StepFailure> {
        let step = &self.steps[position];
        let Some(version) = step.after.or(step.before) else { return Ok(()) };
        self.await_device(if action == Action::Stage { MAX_UNWRITTEN - 1 } else { 0 })?;
        match action {
            Action::MakeFolder => make_folder(&step.place, version)?,
            Action::Stage => self.stage(position, version)?,
            Action::Flush => flush_file_system(&step.place.base)?,
            Action::Install => self.install(position)?,
            Action::Delete => self.staged(position).delete()?,
            Action::RemoveFolder => remove_folder(&step.place),
            Action::Overwrite if self.in_place.contains(&position) => {
                self.overwrite(step, version)?;
            }
            Action::Overwrite => {}
            Action::SetMode => match change_mode(&step.place, version) {
                // The folder has been removed, as it should be.
                Err(_) if step.after.is_none() => {}
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                changed => changed?,
            },
        }
        Ok(())
    }

    fn stage(&mut self, position: usize, after: Version) -> Result<(), StepFailure> {
        let staged = self.staged(position);
        let step = staged.step;
        if !after.is_file() {
            let target = self.contents.read(&after.id).map_err(io::Error::other)?;
            let folder = staged.place.open_parent()?;
            return Ok(symlinkat(OsStr::from_bytes(&target), folder, staged.place.name())?);
        }
        if link_moved_file(&staged) {
            return Ok(());
        }
        let file = match self.create_successor(&staged) {
            Err(StepFailure::Io(error)) if is_out_of_space(&error) => return Err(error.into()),
            Ok(None) | Err(StepFailure::Io(_)) if step.before.is_some_and(|old| old.is_file()) => {
                staged.discard();
                self.in_place.insert(position);
                let size = self.contents.size(&after.id).map_err(io::Error::other)?;
                return Ok(reserve(&open_as_owner(&step.place, OFlag::O_WRONLY)?, size)?);
            }
            created => created?.ok_or(StepFailure::Stale)?,
        };
        if file.metadata()?.len() == 0 {
            self.contents.copy_to(&after.id, &file).map_err(io::Error::other)?;
        }
        set_permissions(&file, after)?;
        if !self.is_large() {
            start_write_out(&file);
            self.unwritten.push_back(file);
        }
        Ok(())
    }

    /// Waits until the device has all but the newest `spared` of the staged files.
    fn await_device(&mut self, spared: usize) -> io::Result<()> {
        let due = self.unwritten.len().saturating_sub(spared);
        self.unwritten.drain(..due).try_for_each(|file| write_out(&file))
    }

    /// A staged file that is like the one that it follows. `None` if that has other names.
    fn create_successor(&self, staged: &Staged) -> Result<Option<File>, StepFailure> {
        let step = staged.step;
        if !step.before.is_some_and(|before| before.is_file()) {
            let file = self.create(staged)?;
            if let Some(Ok(source)) = move_source(step).map(|place| place.open(OFlag::O_RDONLY)) {
                // Like `mv` between file systems, it goes ahead if these cannot follow.
                let _ = copy_identity(&source, &file);
            }
            return Ok(Some(file));
        }
        if self.detached.is_some_and(|paths| paths.contains(&step.place.path)) {
            return Ok(Some(self.create(staged)?));
        }
        let old = match open_as_owner(&step.place, OFlag::O_RDONLY) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Err(StepFailure::Stale),
            opened => opened?,
        };
        if old.metadata()?.nlink() > 1 {
            return Ok(None);
        }
        let file = self.create(staged)?;
        copy_identity(&old, &file)?;
        Ok(Some(file))
    }

    /// The step's draft, or else an empty file.
    fn create(&self, staged: &Staged) -> io::Result<File> {
        let draft = self.drafts.and_then(|drafts| drafts.get(&staged.step.place.path));
        draft.and_then(|draft| staged.adopt(draft).ok()).map_or_else(|| staged.create(), Ok)
    }

    fn install(&mut self, position: usize) -> Result<(), StepFailure> {
        let staged = self.staged(position);
        if self.in_place.contains(&position) {
            return Ok(());
        }
        if staged.step.before.is_none() {
            return staged.add();
        }
        match staged.replace(self.contents) {
            // The file is a mount point.
            Err(StepFailure::Io(error))
                if matches!(error.raw_os_error(), Some(libc::EBUSY | libc::EROFS))
                    && staged.step.after.is_some_and(|after| after.is_file()) =>
            {
                staged.discard();
                self.in_place.insert(position);
                Ok(())
            }
            replaced => replaced,
        }
    }

    fn overwrite(&self, step: &Step, after: Version) -> Result<(), StepFailure> {
        // Another name of the same file has had its turn.
        if holds(&step.place, step.after) {
            return Ok(change_mode(&step.place, after)?);
        }
        // A power cut can tear the file, so history must have the old version for certain. A torn
        // version that is being rolled back was never saved.
        if let Some(before) = step.before.filter(|before| self.contents.has(&before.id)) {
            self.contents.flush(&before.id).map_err(io::Error::other)?;
        }
        let mut source = self.contents.open(&after.id).map_err(io::Error::other)?;
        expect(&step.place, step.before)?;
        let mut file = open_as_owner(&step.place, OFlag::O_WRONLY)?;
        io::copy(&mut source, &mut file)?;
        let length = file.stream_position()?;
        file.set_len(length)?;
        Ok(set_permissions(&file, after)?)
    }
}

fn move_source(step: &Step) -> Option<ConfinedPath> {
    ConfinedPath::beneath([&step.place.base], step.moved_from.as_deref()?).ok()
}

/// Stages a file that only moves as a further name of itself, so that it stays the same file.
fn link_moved_file(staged: &Staged) -> bool {
    let Some(source) = move_source(staged.step) else { return false };
    let link = || -> io::Result<bool> {
        let mode = source.metadata()?.map(|metadata| metadata.mode());
        let after = staged.step.after;
        if mode != after.map(|version| version.mode) || !holds(&source, after) {
            return Ok(false);
        }
        let from = source.open_parent()?;
        let to = staged.place.open_parent()?;
        linkat(from, source.name(), to, staged.place.name(), AtFlags::empty())?;
        Ok(true)
    };
    link().unwrap_or(false)
}

/// The owner must be able to fill it, so it gets its own mode only at the end.
fn make_folder(place: &ConfinedPath, version: Version) -> io::Result<()> {
    let mode = Mode::from_bits_truncate(version.permissions() | OWNER_ALL);
    match mkdirat(place.open_parent()?, Path::new(place.name()), mode) {
        Ok(()) | Err(Errno::EEXIST) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}

/// A folder that has gained other files stays.
fn remove_folder(place: &ConfinedPath) {
    if let Ok(parent) = place.open_parent() {
        let _ = unlinkat(parent, place.name(), UnlinkatFlags::RemoveDir);
    }
}
