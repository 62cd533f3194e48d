//! New content that waits beside its target, and the swap that shows what it replaced.

use std::fs::{File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, fchown};

use nix::errno::Errno;
use nix::fcntl::{OFlag, openat, renameat};
use nix::sys::stat::Mode;
use nix::unistd::{UnlinkatFlags, unlinkat};
use xattr::FileExt as _;

use super::contents::Contents;
use super::current::{current_metadata, current_version};
use super::step::{Step, Version, same_content};
use crate::fs::ConfinedPath;
use crate::linux::files::{
    HANDLE_ONLY, close_later, create_nameless, exchange, give_name, rename_to_free, start_write_out,
};

/// A staged file has this bit until it is whole. It means nothing else on a file.
const UNFINISHED: Mode = Mode::S_ISVTX;

const STAGED_MODE: Mode = Mode::S_IRUSR.union(Mode::S_IWUSR).union(UNFINISHED);

/// Why a step was not carried out.
#[derive(Debug)]
pub(super) enum StepFailure {
    /// Someone has changed the file since it was checked. Their version is in place.
    Stale,
    Io(io::Error),
}

impl From<io::Error> for StepFailure {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl From<Errno> for StepFailure {
    fn from(errno: Errno) -> Self {
        Self::Io(errno.into())
    }
}

/// A step's temporary name. It holds the new content, and after the swap, for a moment, the old.
pub(super) struct Staged<'a> {
    pub step: &'a Step,
    pub place: ConfinedPath,
}

impl Staged<'_> {
    pub fn create(&self) -> io::Result<File> {
        let flags = OFlag::O_RDWR | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
        Ok(openat(self.place.open_parent()?, self.place.name(), flags, STAGED_MODE)?.into())
    }

    /// Makes a [`draft`] the staged file.
    pub fn adopt(&self, draft: &File) -> io::Result<File> {
        let file = draft.try_clone()?;
        give_name(&file, self.place.open_parent()?, self.place.name())?;
        Ok(file)
    }

    pub fn discard(&self) {
        let _ = remove(&self.place);
    }

    /// Gives the staged file the name of a file that must not exist.
    pub fn add(&self) -> Result<(), StepFailure> {
        match self.move_to_free_name() {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Err(StepFailure::Stale),
            moved => Ok(moved?),
        }
    }

    /// Puts the staged file in place of the old one. If that turns out to be a version that someone
    /// has saved since the check, it is put back.
    pub fn replace(&self, contents: &Contents) -> Result<(), StepFailure> {
        let target = &self.step.place;
        let before = self.step.before;
        let is_expected = |found| same_content(found, before);
        match self.swap() {
            Ok(()) if contents.version_at(&self.place, before).is_ok_and(is_expected) => {
                let old = self.place.open(HANDLE_ONLY);
                remove(&self.place)?;
                old.into_iter().for_each(close_later);
                Ok(())
            }
            Ok(()) => {
                self.put_back()?;
                Err(StepFailure::Stale)
            }
            Err(error) if error.kind() == ErrorKind::NotFound => Err(StepFailure::Stale),
            // This file system has no swap, so all we can do is to look just before the rename.
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => {
                expect(target, self.step.before)?;
                Ok(rename(&self.place, target)?)
            }
            Err(error) => Err(error.into()),
        }
    }

    /// Removes the old file by way of the temporary name, to see what it was.
    pub fn delete(&self) -> Result<(), StepFailure> {
        let target = &self.step.place;
        match rename(target, &self.place) {
            Ok(()) if holds(&self.place, self.step.before) => Ok(remove(&self.place)?),
            Ok(()) => {
                self.put_back()?;
                Err(StepFailure::Stale)
            }
            Err(error) if error.kind() == ErrorKind::NotFound => Err(StepFailure::Stale),
            // A full disk may have no room for one more name.
            Err(error) if is_out_of_space(&error) => {
                expect(target, self.step.before)?;
                Ok(remove(target)?)
            }
            Err(error) => Err(error.into()),
        }
    }

    /// Removes what a failure or a kill left, unless it is someone's save, caught in mid-swap.
    pub fn clean_up(&self) -> io::Result<()> {
        let Some(metadata) = current_metadata(&self.place)? else { return Ok(()) };
        let is_unfinished = metadata.is_file() && metadata.mode() & UNFINISHED.bits() != 0;
        if !is_unfinished
            && holds(&self.step.place, self.step.after)
            && !holds(&self.place, self.step.before)
            && !holds(&self.place, self.step.after)
        {
            return self.put_back();
        }
        remove(&self.place)
    }

    /// Returns a displaced save to its name, unless a still newer one has arrived there.
    fn put_back(&self) -> io::Result<()> {
        if self.step.after.is_some() {
            self.swap()?;
            if !holds(&self.place, self.step.after) {
                self.swap()?;
            }
            return remove(&self.place);
        }
        match self.move_to_free_name() {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => remove(&self.place),
            moved => moved,
        }
    }

    fn swap(&self) -> io::Result<()> {
        let target = &self.step.place;
        let staging_folder = self.place.open_parent()?;
        Ok(exchange(target.open_parent()?, target.name(), staging_folder, self.place.name())?)
    }

    fn move_to_free_name(&self) -> io::Result<()> {
        let target = &self.step.place;
        let staging_folder = self.place.open_parent()?;
        Ok(rename_to_free(staging_folder, self.place.name(), target.open_parent()?, target.name())?)
    }
}

/// A nameless file beside `place`, so that the device can write it while the change is judged.
pub(super) fn draft(place: &ConfinedPath, bytes: &[u8]) -> io::Result<File> {
    let file = create_nameless(place.open_parent()?, STAGED_MODE)?;
    file.write_all_at(bytes, 0)?;
    start_write_out(&file);
    Ok(file)
}

pub(super) fn holds(place: &ConfinedPath, version: Option<Version>) -> bool {
    current_version(place).is_ok_and(|current| same_content(current, version))
}

pub(super) fn expect(place: &ConfinedPath, version: Option<Version>) -> Result<(), StepFailure> {
    if holds(place, version) { Ok(()) } else { Err(StepFailure::Stale) }
}

pub(super) fn is_out_of_space(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}

/// Gives `new` the owner and exactly the extended attributes of `old`, access control lists too.
pub(super) fn copy_identity(old: &File, new: &File) -> io::Result<()> {
    let wanted = old.metadata()?;
    let actual = new.metadata()?;
    if (wanted.uid(), wanted.gid()) != (actual.uid(), actual.gid()) {
        fchown(new, Some(wanted.uid()), Some(wanted.gid()))?;
    }
    for name in old.list_xattr().into_iter().chain(new.list_xattr()).flatten() {
        match (old.get_xattr(&name)?, new.get_xattr(&name)?) {
            (wanted, actual) if wanted == actual => {}
            (Some(value), _) => new.set_xattr(&name, &value)?,
            (None, _) => new.remove_xattr(&name)?,
        }
    }
    Ok(())
}

pub(super) fn set_permissions(file: &File, version: Version) -> io::Result<()> {
    if file.metadata()?.mode() == version.mode {
        return Ok(());
    }
    file.set_permissions(Permissions::from_mode(version.permissions()))
}

fn rename(from: &ConfinedPath, to: &ConfinedPath) -> io::Result<()> {
    Ok(renameat(from.open_parent()?, from.name(), to.open_parent()?, to.name())?)
}

fn remove(place: &ConfinedPath) -> io::Result<()> {
    Ok(unlinkat(place.open_parent()?, place.name(), UnlinkatFlags::NoRemoveDir)?)
}
