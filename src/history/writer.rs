//! Carries steps out on disk.
//!
//! All new content is staged beside its target before the first file is replaced, so a full disk stops a change while
//! nothing has happened. A rename then replaces each file, and readers never see half of one. Where a new inode would
//! lose something (hard links, the owner, an attribute), the file is overwritten in place instead.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::fs::{File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, fchown};
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{OFlag, openat, renameat};
use nix::sys::stat::{Mode, mkdirat};
use nix::unistd::{UnlinkatFlags, symlinkat, unlinkat};
use xattr::FileExt as _;

use super::error::CommitError;
use super::limits::CHANGE_LIMITS;
use super::step::{Step, Version};
use crate::fs::{ConfinedPath, read_entry};
use crate::linux::files::{open_beneath, reserve, umask};

/// Gives the bytes of a version.
pub(super) type Source<'a> = &'a dyn Fn(Version) -> anyhow::Result<Cow<'a, [u8]>>;

pub(super) fn default_permissions(widest: u32) -> u32 {
    widest & !umask()
}

/// In the order in which they run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Action {
    MakeFolder,
    Stage,
    Install,
    Delete,
    RemoveFolder,
}

pub(super) struct Writer<'a> {
    pub steps: &'a [Step],
    /// Names the staged files, so that they can be found after a crash.
    pub token: i64,
    pub source: Source<'a>,
}

impl Writer<'_> {
    pub fn run(&self) -> Result<(), CommitError> {
        self.actions().into_iter().try_for_each(|(action, position)| self.perform(action, position))
    }

    pub fn actions(&self) -> Vec<(Action, usize)> {
        let mut actions = Vec::new();
        for (position, step) in self.steps.iter().enumerate().filter(|(_, step)| step.has_effect())
        {
            let needed: &[Action] = match (step.is_folder(), step.after) {
                (true, Some(_)) => &[Action::MakeFolder],
                (true, None) => &[Action::RemoveFolder],
                (false, Some(_)) => &[Action::Stage, Action::Install],
                (false, None) => &[Action::Delete],
            };
            actions.extend(needed.iter().map(|action| (*action, position)));
        }
        // Folders are made from the top and removed from the bottom.
        actions.sort_by_cached_key(|&(action, position)| {
            let depth = self.steps[position].place.path.components().count() as isize;
            match action {
                Action::MakeFolder => (action, depth),
                Action::RemoveFolder => (action, -depth),
                _ => (action, 0),
            }
        });
        actions
    }

    pub fn perform(&self, action: Action, position: usize) -> Result<(), CommitError> {
        let step = &self.steps[position];
        let (name, staged) = (step.place.name(), staged_name(self.token, position));
        let outcome = step.place.open_parent().and_then(|parent| match (action, step.after) {
            (Action::MakeFolder, Some(after)) => make_folder(&parent, name, after),
            (Action::Stage, Some(after)) => self.stage(&parent, &staged, step, after),
            (Action::Install, Some(after)) => {
                match renameat(&parent, staged.as_str(), &parent, name) {
                    // Nothing was staged, or the file is a mount point.
                    Err(Errno::ENOENT | Errno::EBUSY | Errno::EROFS)
                        if after.is_file() && step.before.is_some() =>
                    {
                        let _ = unlinkat(&parent, staged.as_str(), UnlinkatFlags::NoRemoveDir);
                        overwrite(&parent, Path::new(name), &self.content(after)?, after)
                    }
                    renamed => Ok(renamed?),
                }
            }
            (Action::RemoveFolder, _) => Ok(unlinkat(&parent, name, UnlinkatFlags::RemoveDir)?),
            _ => Ok(unlinkat(&parent, name, UnlinkatFlags::NoRemoveDir)?),
        });
        // A folder that has gained other files stays.
        if action == Action::RemoveFolder {
            Ok(())
        } else {
            outcome.map_err(|error| CommitError::io(&step.place.path, error))
        }
    }

    fn content(&self, version: Version) -> io::Result<Cow<'_, [u8]>> {
        (self.source)(version).map_err(io::Error::other)
    }

    fn stage(&self, parent: &OwnedFd, staged: &str, step: &Step, after: Version) -> io::Result<()> {
        let bytes = self.content(after)?;
        if !after.is_file() {
            return Ok(symlinkat(OsStr::from_bytes(&bytes), parent, staged)?);
        }
        let create = || {
            let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
            io::Result::Ok(File::from(openat(
                parent,
                staged,
                flags,
                Mode::S_IRUSR | Mode::S_IWUSR,
            )?))
        };
        let mut file = if step.before.is_some_and(|before| before.is_file()) {
            let old = step.place.open(OFlag::O_RDONLY)?;
            let twin = (old.metadata()?.nlink() == 1)
                .then(|| create().and_then(|new| copy_identity(&old, new)));
            match twin {
                Some(Ok(file)) => file,
                Some(Err(error))
                    if matches!(
                        error.kind(),
                        ErrorKind::StorageFull | ErrorKind::QuotaExceeded
                    ) =>
                {
                    return Err(error);
                }
                _ => {
                    let _ = unlinkat(parent, staged, UnlinkatFlags::NoRemoveDir);
                    return reserve(&step.place.open(OFlag::O_WRONLY)?, bytes.len() as u64);
                }
            }
        } else {
            let file = create()?;
            let source = |path: &Path| self.steps.iter().find(|other| other.place.path == *path);
            if let Some(source) = step.moved_from.as_deref().and_then(source) {
                // Like `mv` between file systems, a move goes ahead if the owner or an attribute cannot follow.
                let _ = source
                    .place
                    .open(OFlag::O_RDONLY)
                    .and_then(|old| copy_identity(&old, file.try_clone()?));
            }
            file
        };
        file.write_all(&bytes)?;
        set_permissions(&file, after)
    }
}

fn staged_name(token: i64, position: usize) -> String {
    format!(".notioncode-{token:x}-{position}.tmp")
}

pub(super) fn discard_staged(place: &ConfinedPath, token: i64, position: usize) {
    if let Ok(parent) = place.open_parent() {
        let _ = unlinkat(parent, staged_name(token, position).as_str(), UnlinkatFlags::NoRemoveDir);
    }
}

fn make_folder(parent: &OwnedFd, name: &OsStr, version: Version) -> io::Result<()> {
    // The owner must be able to fill it.
    let permissions = version.permissions() | 0o700;
    match mkdirat(parent, name, Mode::from_bits_truncate(permissions)) {
        Ok(()) if permissions != default_permissions(permissions & 0o777) => {
            let folder =
                open_beneath(parent, Path::new(name), OFlag::O_RDONLY | OFlag::O_DIRECTORY)?;
            folder.set_permissions(Permissions::from_mode(permissions))
        }
        Ok(()) | Err(Errno::EEXIST) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}

/// Gives `new` the owner and exactly the extended attributes of `old`. Access control lists are among those.
fn copy_identity(old: &File, new: File) -> io::Result<File> {
    let (wanted, actual) = (old.metadata()?, new.metadata()?);
    if (wanted.uid(), wanted.gid()) != (actual.uid(), actual.gid()) {
        fchown(&new, Some(wanted.uid()), Some(wanted.gid()))?;
    }
    for name in old.list_xattr().into_iter().chain(new.list_xattr()).flatten() {
        match (old.get_xattr(&name)?, new.get_xattr(&name)?) {
            (wanted, actual) if wanted == actual => {}
            (Some(value), _) => new.set_xattr(&name, &value)?,
            (None, _) => new.remove_xattr(&name)?,
        }
    }
    Ok(new)
}

fn set_permissions(file: &File, version: Version) -> io::Result<()> {
    if file.metadata()?.mode() == version.mode {
        return Ok(());
    }
    file.set_permissions(Permissions::from_mode(version.permissions()))
}

fn overwrite(parent: &OwnedFd, name: &Path, bytes: &[u8], version: Version) -> io::Result<()> {
    let old = read_entry(parent, name, libc::S_IFREG, CHANGE_LIMITS.file_bytes)?;
    let file = open_beneath(parent, name, OFlag::O_WRONLY)?;
    let fill =
        |bytes: &[u8]| file.write_all_at(bytes, 0).and_then(|()| file.set_len(bytes.len() as u64));
    fill(bytes).and_then(|()| set_permissions(&file, version)).inspect_err(|_| drop(fill(&old)))
}
