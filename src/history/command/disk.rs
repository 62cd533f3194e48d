//! Looks at a command's files. The server is outside the sandbox, so it follows no symbolic link.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::dir::Dir;
use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag};
use nix::sys::stat::{FileStat, fstatat};
use nix::unistd::{AccessFlags, faccessat};

use crate::fs::{Stamp, read_entry};
use crate::linux::files::{open_base, open_beneath};

/// Something that is at a path.
pub struct Present<'a> {
    pub parent: OwnedFd,
    pub name: &'a OsStr,
    pub status: FileStat,
}

/// `None` if nothing is there, or if the way there leads through a file or a link.
pub fn look(path: &Path) -> io::Result<Option<Present<'_>>> {
    let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else { return Ok(None) };
    let parent = match open_base(folder) {
        Ok(parent) => parent,
        Err(error) => {
            let is_absent =
                matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ENOTDIR | libc::ELOOP));
            return if is_absent { Ok(None) } else { Err(error) };
        }
    };
    match fstatat(&parent, name, AtFlags::AT_SYMLINK_NOFOLLOW) {
        Ok(status) => Ok(Some(Present { parent, name, status })),
        Err(Errno::ENOENT | Errno::ENAMETOOLONG) => Ok(None),
        Err(errno) => Err(errno.into()),
    }
}

pub fn exists(path: &Path) -> bool {
    matches!(look(path), Ok(Some(_)))
}

pub fn is_folder(path: &Path) -> bool {
    matches!(look(path), Ok(Some(present)) if present.is_folder())
}

/// The regular file at `path`, open for reading.
pub fn open_file(path: &Path) -> Option<File> {
    look(path).ok()?.filter(Present::is_file)?.open().ok()
}

/// The content of the regular file at `path`, if it is no longer than `limit`.
pub fn read_file(path: &Path, limit: usize) -> Option<Vec<u8>> {
    look(path).ok()?.filter(Present::is_file)?.read(limit).ok()
}

pub fn names_in(folder: &Path) -> io::Result<Vec<OsString>> {
    let handle = open_beneath(open_base(folder)?, Path::new("."), OFlag::O_DIRECTORY)?;
    let mut names = Vec::new();
    for entry in Dir::from_fd(handle.into())?.iter() {
        let name = OsStr::from_bytes(entry?.file_name().to_bytes()).to_owned();
        if name != "." && name != ".." {
            names.push(name);
        }
    }
    Ok(names)
}

impl Present<'_> {
    pub fn kind(&self) -> u32 {
        self.status.st_mode & libc::S_IFMT
    }

    pub fn is_file(&self) -> bool {
        self.kind() == libc::S_IFREG
    }

    pub fn is_folder(&self) -> bool {
        self.kind() == libc::S_IFDIR
    }

    pub fn has_other_names(&self) -> bool {
        self.is_file() && self.status.st_nlink > 1
    }

    pub fn is_writable(&self) -> bool {
        faccessat(&self.parent, self.name, AccessFlags::W_OK, AtFlags::empty()).is_ok()
    }

    pub fn is_unchanged(&self) -> bool {
        let now = fstatat(&self.parent, self.name, AtFlags::AT_SYMLINK_NOFOLLOW);
        now.is_ok_and(|status| Stamp::from(&status) == self.stamp())
    }

    pub fn stamp(&self) -> Stamp {
        Stamp::from(&self.status)
    }

    /// The space that it takes, which for a sparse file is less than its length.
    pub fn disk_bytes(&self) -> u64 {
        (self.status.st_size as u64).min(self.status.st_blocks as u64 * 512)
    }

    pub fn open(&self) -> io::Result<File> {
        open_beneath(&self.parent, Path::new(self.name), OFlag::O_RDONLY)
    }

    /// A file's content, or a link's target.
    pub fn read(&self, limit: usize) -> io::Result<Vec<u8>> {
        read_entry(&self.parent, Path::new(self.name), self.status.st_mode, limit)
    }
}
