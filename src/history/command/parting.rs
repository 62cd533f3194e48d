//! Gives the project its own copy of a file that is also a file elsewhere, before it is changed.

use std::fs::{File, FileTimes, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use nix::fcntl::{OFlag, openat, renameat};
use nix::sys::stat::Mode;
use nix::unistd::{UnlinkatFlags, unlinkat};

use super::disk::{Present, is_folder, look, names_in};
use super::keeper::CannotKeep;
use super::other_names::OtherNames;
use super::zones::{Zone, Zones};
use crate::history::staged::copy_identity;
use crate::linux::files::write_out;
use crate::linux::{FileCall, copy_content, has_writer};

#[derive(Default)]
pub struct Parting {
    /// Dropped whenever a name may have been added.
    names: Option<OtherNames>,
    /// For the last call.
    pub has_replaced: bool,
}

impl Parting {
    /// After this, the call reaches no file that was outside the project before the command.
    pub fn before(&mut self, call: &FileCall, zones: &mut Zones) -> Result<(), CannotKeep> {
        self.has_replaced = false;
        match call {
            FileCall::Write { path } => self.part(path, zones, Present::is_writable),
            FileCall::Chmod { path, mode, is_lone_file: false } => {
                self.part(path, zones, |file| file.status.st_mode & 0o7777 != *mode)
            }
            FileCall::Link { from: Some(from), to } | FileCall::Rename { from, to, .. } => {
                // Nothing is parted out there.
                if zones.of_file(to) == Zone::Outside {
                    self.part_all(from, zones)?;
                } else if zones.of_file(to).is_kept() && self.names.is_some() && may_be_linked(call)
                {
                    self.names = None;
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// Others may change links while the command is quiet.
    pub fn forget_names(&mut self) {
        self.names = None;
    }

    fn part_all(&mut self, top: &Path, zones: &mut Zones) -> Result<(), CannotKeep> {
        let mut pending = vec![top.to_owned()];
        while let Some(path) = pending.pop() {
            if zones.of_file(&path) == Zone::Outside {
                continue;
            }
            if is_folder(&path) {
                let names = names_in(&path).unwrap_or_default();
                pending.extend(names.iter().map(|name| path.join(name)));
            } else {
                self.part(&path, zones, |_| true)?;
            }
        }
        Ok(())
    }

    fn part<'a>(
        &mut self,
        path: &'a Path,
        zones: &mut Zones,
        would_change: impl Fn(&Present<'a>) -> bool,
    ) -> Result<(), CannotKeep> {
        let zone = zones.of_file(path);
        if zone == Zone::Outside {
            return Ok(());
        }
        let Ok(Some(file)) = look(path) else { return Ok(()) };
        if !file.has_other_names() || !would_change(&file) {
            return Ok(());
        }
        // In a cache nearly all links lead to a store, and a search would cost more than the copy.
        let is_searched = matches!(zone, Zone::Sources | Zone::Git);
        if is_searched && self.has_all_names(&file, zones) {
            return Ok(());
        }
        self.has_replaced = true;
        let parted = replace_by_copy(&file, is_searched);
        parted.map_err(|cause| {
            CannotKeep::new(path, anyhow!("it is a hard link to a file elsewhere, and {cause:#}"))
        })
    }

    fn has_all_names(&mut self, file: &Present, zones: &mut Zones) -> bool {
        let names = self.names.get_or_insert_with(|| OtherNames::find(zones)).of(file);
        let identity = |file: &Present| (file.status.st_dev, file.status.st_ino);
        let is_same = |other: Present| identity(&other) == identity(file);
        let present = names.iter().filter(|name| look(name).ok().flatten().is_some_and(is_same));
        present.count() as libc::nlink_t >= file.status.st_nlink
    }
}

fn may_be_linked(call: &FileCall) -> bool {
    let FileCall::Rename { from, .. } = call else { return true };
    matches!(look(from), Ok(Some(moved)) if moved.is_folder() || moved.has_other_names())
}

fn replace_by_copy(file: &Present, is_kept: bool) -> Result<()> {
    let old = file.open().context("cannot be read")?;
    if has_writer(&old) == Some(true) {
        ensure!(!is_kept, "a program has it open for writing");
        // A build that is still writing a file of its own.
        return Ok(());
    }
    let name = format!(".notioncode-{}.tmp", uuid::Uuid::new_v4().simple());
    let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
    let replace = || {
        let new = File::from(openat(&file.parent, &*name, flags, Mode::S_IRUSR | Mode::S_IWUSR)?);
        fill(&old, &new)?;
        if is_kept {
            write_out(&new)?;
        }
        // A program cannot be run while it is open for writing.
        drop(new);
        ensure!(file.is_unchanged(), "it changed meanwhile");
        Ok(renameat(&file.parent, &*name, &file.parent, file.name)?)
    };
    let replaced = replace();
    if replaced.is_err() {
        let _ = unlinkat(&file.parent, &*name, UnlinkatFlags::NoRemoveDir);
    }
    replaced.context("cannot be copied")
}

fn fill(old: &File, new: &File) -> std::io::Result<()> {
    let metadata = old.metadata()?;
    copy_content(old, new)?;
    // Like `cp -p`, it goes ahead if the owner cannot follow.
    let _ = copy_identity(old, new);
    new.set_permissions(Permissions::from_mode(metadata.permissions().mode() & 0o777))?;
    new.set_times(FileTimes::new().set_modified(metadata.modified()?))
}
