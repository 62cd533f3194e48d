//! A command's folder in the state directory: the files that it keeps, and a log of JSON lines.
//!
//! The log is locked while the command can add to it. A spool whose log is gone has been stored.

use std::collections::HashMap;
use std::fs::{File, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use jiff::{SignedDuration, Timestamp};
use nix::fcntl::AtFlags;
use nix::sys::stat::fstatat;
use nix::unistd::linkat;
use serde::{Deserialize, Serialize};

use super::disk::Present;
use super::touch::{New, Old, Pinned, Slot, raw_path};
use crate::history::project::JobRef;
use crate::linux::RangeLock;
use crate::linux::copy_content;
use crate::store::{Store, private_dir, private_file};

const LOG: &str = "log";
const DRAFT: &str = "draft";
/// While this is there, whoever is storing the spool needs nothing more from the project.
const READ: &str = "read";

/// After a kill, a file that changed this much later than the last line of the log may hold someone
/// else's work.
const LAST_WRITE: SignedDuration = SignedDuration::from_secs(5);

/// Whose changes these are.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Origin {
    pub project: i64,
    pub instance: String,
    pub job: JobRef,
    pub bases: Vec<Base>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Base(#[serde(with = "raw_path")] pub PathBuf);

#[derive(Serialize, Deserialize)]
pub enum SpoolLine {
    Start(Origin),
    /// Replaces an earlier one for the path.
    Touch(#[serde(with = "raw_path")] PathBuf, Old),
    Forget(#[serde(with = "raw_path")] PathBuf),
    Remark(String),
    /// Replaces all but the start.
    End(SpoolEnd),
}

#[derive(Serialize, Deserialize)]
pub struct SpoolEnd {
    pub time: Timestamp,
    pub pinned: Vec<Pinned>,
    pub remarks: Vec<String>,
}

/// A spool that is being written. Dropping it leaves it to be stored.
pub struct Spool {
    path: PathBuf,
    folder: File,
    log: RangeLock,
}

/// A spool that no command can add to.
pub struct Closed {
    pub path: PathBuf,
    pub origin: Origin,
    pub ending: SpoolEnd,
    pub was_interrupted: bool,
}

pub fn all_spools(store: &Store) -> PathBuf {
    store.dir().join("history/commands")
}

pub fn spools_of(store: &Store, project: i64) -> PathBuf {
    all_spools(store).join(project.to_string())
}

pub fn slot_path(spool: &Path, slot: Slot) -> PathBuf {
    spool.join(slot_name(slot))
}

/// ext4 searches a folder's block name by name, so long names make a link nearly twice as quick.
pub fn slot_name(slot: Slot) -> String {
    format!("{slot:064}")
}

impl Spool {
    pub fn create(store: &Store, origin: &Origin) -> Result<Self> {
        let name = uuid::Uuid::new_v4().simple().to_string();
        let path = spools_of(store, origin.project).join(name);
        private_dir(&path)?;
        let start = || {
            let log = RangeLock::new(private_file(&path.join(DRAFT))?);
            ensure!(log.try_take(RangeLock::EVERYTHING)?, "cannot lock {}", path.display());
            let spool = Self { folder: File::open(&path)?, path: path.clone(), log };
            spool.append(&SpoolLine::Start(origin.clone()))?;
            // Only now, so that nobody finds the log unlocked.
            fs_err::rename(path.join(DRAFT), path.join(LOG))?;
            Ok(spool)
        };
        start().inspect_err(|_| drop(std::fs::remove_dir_all(&path)))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn folder(&self) -> &File {
        &self.folder
    }

    /// The line break comes first, so that a line which a full disk cut short spoils no other.
    pub fn append(&self, line: &SpoolLine) -> io::Result<()> {
        let mut bytes = Vec::with_capacity(512);
        bytes.push(b'\n');
        serde_json::to_writer(&mut bytes, line)?;
        self.log.file().write_all(&bytes)
    }

    pub fn link(&self, present: &Present, slot: Slot) -> io::Result<()> {
        let name = slot_name(slot);
        Ok(linkat(&present.parent, present.name, &self.folder, name.as_str(), AtFlags::empty())?)
    }

    /// Whether the file in the slot has a name outside the spool too.
    pub fn is_shared(&self, slot: Slot) -> bool {
        let status = fstatat(&self.folder, slot_name(slot).as_str(), AtFlags::AT_SYMLINK_NOFOLLOW);
        status.is_ok_and(|status| status.st_nlink > 1)
    }

    pub fn copy(&self, file: &File, slot: Slot) -> io::Result<()> {
        copy_to_new(file, &slot_path(&self.path, slot))
    }

    /// Puts a copy of `file` in place of the link in the slot.
    pub fn replace(&self, file: &File, slot: Slot) -> io::Result<()> {
        copy_to_new(file, &self.path.join(DRAFT))?;
        std::fs::rename(self.path.join(DRAFT), slot_path(&self.path, slot))
    }

    /// Removes a spool that holds the only copy of nothing.
    pub fn discard(self) {
        let _ = std::fs::remove_file(self.path.join(LOG));
        let _ = std::fs::remove_dir_all(&self.path);
    }
}

fn copy_to_new(source: &File, path: &Path) -> io::Result<()> {
    let target = OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)?;
    copy_content(source, &target).inspect_err(|_| drop(std::fs::remove_file(path)))
}

/// Whether the spool waits to be stored.
pub fn is_closed(spool: &Path) -> bool {
    let is_locked = |log| RangeLock::new(log).is_held_elsewhere(RangeLock::EVERYTHING);
    matches!(File::open(spool.join(LOG)).and_then(is_locked), Ok(false))
}

pub fn has_log(spool: &Path) -> bool {
    spool.join(LOG).exists()
}

pub fn is_read(spool: &Path) -> bool {
    spool.join(READ).exists()
}

pub fn mark_read(spool: &Path) {
    let _ = private_file(&spool.join(READ));
}

/// Takes away a mark that a failed attempt left.
pub fn unmark_read(spool: &Path) {
    let _ = std::fs::remove_file(spool.join(READ));
}

pub fn mark_stored(spool: &Path) -> io::Result<()> {
    fs_err::remove_file(spool.join(LOG))
}

impl Closed {
    /// `None` if the log is gone, or a power cut took its start.
    pub fn read(path: &Path) -> io::Result<Option<Self>> {
        let log = match fs_err::read(path.join(LOG)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            other => other?,
        };
        let parse = |line: &[u8]| serde_json::from_slice::<SpoolLine>(line).ok();
        let mut lines = log.split(|byte| *byte == b'\n');
        let Some(SpoolLine::Start(origin)) = lines.find_map(parse) else { return Ok(None) };
        let (ending, was_interrupted) = match lines.clone().next_back().and_then(parse) {
            Some(SpoolLine::End(ending)) => (ending, false),
            _ => {
                let written = path.join(LOG).metadata()?;
                let time = Timestamp::new(written.mtime(), written.mtime_nsec() as i32);
                (replay(lines.filter_map(parse), time.unwrap_or_default()), true)
            }
        };
        Ok(Some(Self { path: path.to_owned(), origin, ending, was_interrupted }))
    }
}

/// Ends a log whose last line was written at `time`.
fn replay(lines: impl Iterator<Item = SpoolLine>, time: Timestamp) -> SpoolEnd {
    let mut touches = HashMap::new();
    let mut remarks = Vec::new();
    for line in lines {
        match line {
            SpoolLine::Touch(path, old) => drop(touches.insert(path, old)),
            SpoolLine::Forget(path) => drop(touches.remove(&path)),
            SpoolLine::Remark(text) => remarks.push(text),
            SpoolLine::Start(_) | SpoolLine::End(_) => {}
        }
    }
    let latest = time.as_nanosecond() + LAST_WRITE.as_nanos();
    let mut pinned: Vec<_> =
        touches.iter().filter_map(|(path, old)| Pinned::now(path, old)).collect();
    for each in &mut pinned {
        if let New::Present(seen) = each.new
            && seen.stamp.changed > latest
        {
            each.new = New::Unknown(seen.mode);
        }
    }
    SpoolEnd { time, pinned, remarks }
}
