//! Reaches a file from the folder that it must stay beneath, following no symbolic link on the way.

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::{Component, Path, PathBuf};

use nix::fcntl::{OFlag, readlinkat};

use crate::linux::files::{HANDLE_ONLY, open_base, open_beneath, open_direct};

/// An absolute path, strictly beneath `base`.
#[derive(Clone, Debug)]
pub struct ConfinedPath {
    pub base: PathBuf,
    pub path: PathBuf,
}

/// Why a path is not confined. Each message follows the path in a sentence.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum Unconfined {
    #[error("must be an absolute path without `..`")]
    NotPlain,
    #[error("is not inside the project or another writable folder")]
    Outside,
}

impl ConfinedPath {
    /// Confines `path` to the first of the bases that holds it. Touches no disk.
    pub fn beneath<'a>(
        bases: impl IntoIterator<Item = &'a PathBuf>,
        path: &Path,
    ) -> Result<Self, Unconfined> {
        if !path.is_absolute() || path.components().any(|part| part == Component::ParentDir) {
            return Err(Unconfined::NotPlain);
        }
        let holds = |base: &&PathBuf| path.starts_with(base) && path != *base;
        let base = bases.into_iter().find(holds).ok_or(Unconfined::Outside)?;
        Ok(Self { base: base.clone(), path: path.components().collect() })
    }

    /// For a folder that is itself the base of other paths.
    pub fn in_parent(folder: &Path) -> Option<Self> {
        Some(Self { base: folder.parent()?.to_owned(), path: folder.to_owned() })
    }

    pub fn name(&self) -> &OsStr {
        self.path.file_name().unwrap_or_default()
    }

    /// The folders between the base and this path, nearest first.
    pub fn parents(&self) -> impl Iterator<Item = ConfinedPath> {
        let inside = self.path.ancestors().skip(1).take_while(|path| *path != self.base);
        inside.map(|path| ConfinedPath { base: self.base.clone(), path: path.to_owned() })
    }

    pub fn open_parent(&self) -> io::Result<OwnedFd> {
        open_base(self.path.parent().unwrap_or(&self.base))
    }

    /// With no `..` in it and no link followed, the path cannot lead out of its base.
    pub fn open(&self, flags: OFlag) -> io::Result<File> {
        if self.path.as_os_str().len() < libc::PATH_MAX as usize {
            return open_direct(&self.path, flags);
        }
        open_beneath(self.open_parent()?, Path::new(self.name()), flags)
    }

    /// `None` if nothing is there. Describes a symbolic link itself, and opens no device or FIFO.
    pub fn metadata(&self) -> io::Result<Option<Metadata>> {
        match self.open(HANDLE_ONLY | OFlag::O_NOFOLLOW) {
            Ok(handle) => handle.metadata().map(Some),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }
}

/// The content of a file, or the target of a symbolic link if `mode` says that it is one.
pub fn read_entry(folder: impl AsFd, name: &Path, mode: u32, limit: usize) -> io::Result<Vec<u8>> {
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
