//! Reaches a file from the folder that it must stay beneath, following no symbolic link on the way.

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat2, readlinkat};

use super::CommitError;
use super::objects::object_id;
use super::step::Version;

/// The largest file that a change may read or write.
pub const MAX_FILE_BYTES: usize = 32 << 20;

/// The kernel's own limit for one path.
const MAX_LINKS: usize = 40;

/// An absolute path, strictly beneath `base`.
#[derive(Clone, Debug)]
pub(super) struct ConfinedPath {
    pub base: PathBuf,
    pub path: PathBuf,
}

/// A file or symbolic link as it was read.
#[derive(Debug)]
pub(super) struct Found {
    pub bytes: Vec<u8>,
    pub metadata: Metadata,
    pub version: Version,
}

impl ConfinedPath {
    pub fn beneath<'a>(
        mut bases: impl Iterator<Item = &'a PathBuf>,
        path: &Path,
    ) -> Result<Self, CommitError> {
        if !path.is_absolute()
            || path.components().any(|component| component == Component::ParentDir)
        {
            return Err(CommitError::refused(path, "must be an absolute path without `..`"));
        }
        match bases.find(|base| path.starts_with(base) && path != *base) {
            Some(base) => Ok(Self { base: base.clone(), path: path.components().collect() }),
            None => Err(CommitError::refused(
                path,
                "is not inside the project or another writable folder",
            )),
        }
    }

    pub fn name(&self) -> &OsStr {
        self.path.file_name().unwrap_or_default()
    }

    /// The folders between the base and this place, nearest first.
    pub fn parents(&self) -> impl Iterator<Item = ConfinedPath> {
        let inside = self.path.ancestors().skip(1).take_while(|path| *path != self.base);
        inside.map(|path| ConfinedPath { base: self.base.clone(), path: path.to_owned() })
    }

    pub fn open_parent(&self) -> io::Result<OwnedFd> {
        let relative = self.path.strip_prefix(&self.base).map_err(io::Error::other)?;
        let base = open_base(&self.base)?;
        match relative.parent().filter(|parent| !parent.as_os_str().is_empty()) {
            Some(parent) => {
                Ok(open_beneath(base, parent, OFlag::O_PATH | OFlag::O_DIRECTORY)?.into())
            }
            None => Ok(base),
        }
    }

    pub fn open(&self, flags: OFlag) -> io::Result<File> {
        open_beneath(self.open_parent()?, Path::new(self.name()), flags)
    }

    /// Describes a symbolic link itself, and opens no device or FIFO.
    pub fn metadata(&self) -> Result<Option<Metadata>, CommitError> {
        match self.open(OFlag::O_PATH | OFlag::O_NOFOLLOW).and_then(|handle| handle.metadata()) {
            Ok(metadata) => Ok(Some(metadata)),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(self.error(error)),
        }
    }

    pub fn read(&self) -> Result<Option<Found>, CommitError> {
        let Some(metadata) = self.metadata()? else { return Ok(None) };
        if metadata.is_dir() {
            return Err(CommitError::refused(&self.path, "is a folder, not a file"));
        }
        if !metadata.is_file() && !metadata.is_symlink() {
            return Err(CommitError::refused(&self.path, "is not a regular file"));
        }
        check_size(&self.path, metadata.len() as usize)?;
        let read =
            |parent| read_entry(parent, Path::new(self.name()), metadata.mode(), MAX_FILE_BYTES);
        let bytes = self.open_parent().and_then(read).map_err(|error| self.error(error))?;
        Ok(Some(Found {
            version: Version { mode: metadata.mode(), id: object_id(&bytes) },
            bytes,
            metadata,
        }))
    }

    pub fn error(&self, cause: io::Error) -> CommitError {
        CommitError::io(&self.path, cause)
    }
}

pub(super) fn check_size(path: &Path, length: usize) -> Result<(), CommitError> {
    if length > MAX_FILE_BYTES {
        let reason = format!(
            "is over the limit of {} MiB a file; change it with a command",
            MAX_FILE_BYTES >> 20
        );
        return Err(CommitError::refused(path, reason));
    }
    Ok(())
}

pub(super) fn open_base(path: &Path) -> io::Result<OwnedFd> {
    let how = OpenHow::new().flags(OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC);
    Ok(openat2(AT_FDCWD, path, how.resolve(ResolveFlag::RESOLVE_NO_SYMLINKS))?)
}

pub(super) fn open_beneath(folder: impl AsFd, path: &Path, flags: OFlag) -> io::Result<File> {
    // Without `O_NONBLOCK`, a FIFO that took the place of a file would hang the open.
    let flags = if flags.contains(OFlag::O_PATH) {
        flags
    } else {
        flags | OFlag::O_NONBLOCK | OFlag::O_NOCTTY
    };
    let resolve = ResolveFlag::RESOLVE_BENEATH | ResolveFlag::RESOLVE_NO_SYMLINKS;
    Ok(openat2(folder, path, OpenHow::new().flags(flags | OFlag::O_CLOEXEC).resolve(resolve))?
        .into())
}

/// The content of a file, or the target of a symbolic link if `mode` says that it is one.
pub(super) fn read_entry(
    folder: impl AsFd,
    name: &Path,
    mode: u32,
    limit: usize,
) -> io::Result<Vec<u8>> {
    if mode & libc::S_IFMT == libc::S_IFLNK {
        return Ok(readlinkat(folder, name)?.into_vec());
    }
    let file = open_beneath(folder, name, OFlag::O_RDONLY)?;
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(ErrorKind::InvalidInput.into());
    }
    let mut bytes = Vec::with_capacity(limit.min(metadata.len() as usize) + 1);
    file.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > limit { Err(ErrorKind::FileTooLarge.into()) } else { Ok(bytes) }
}

/// Like `canonicalize`, but the path need not exist.
pub(super) fn resolve(path: &Path) -> PathBuf {
    follow_links(path, &mut { MAX_LINKS })
}

fn follow_links(path: &Path, links_left: &mut usize) -> PathBuf {
    let mut resolved = PathBuf::new();
    for component in path.components() {
        if component == Component::ParentDir {
            resolved.pop();
            continue;
        }
        resolved.push(component);
        if let (Ok(target), 1..) = (resolved.read_link(), *links_left) {
            *links_left -= 1;
            resolved.pop();
            resolved = follow_links(&resolved.join(target), links_left);
        }
    }
    resolved
}
