//! Follows a path as the kernel will for the caller: from its root, with its `/proc/self`.

use std::os::fd::{OwnedFd, RawFd};
use std::os::unix::ffi::OsStringExt;

use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag, OpenHow, ResolveFlag, openat, openat2, readlinkat};
use nix::sys::stat::{Mode, fstat, fstatat};
use nix::sys::statfs::{PROC_SUPER_MAGIC, fstatfs};

use super::caller::Caller;

/// The kernel's own limit.
const MAX_LINKS: usize = 40;
const PROC_ROOT_INODE: u64 = 1;
const HANDLE: OFlag = OFlag::O_PATH.union(OFlag::O_CLOEXEC);

/// Where a path leads.
pub(super) struct Found {
    /// The folder that holds `name`, or without a name the thing itself.
    pub handle: OwnedFd,
    pub name: Option<Vec<u8>>,
    /// `None` if nothing has that name yet.
    pub mode: Option<u32>,
    /// How many hard links it has.
    pub names: libc::nlink_t,
}

impl Found {
    pub fn itself(handle: OwnedFd) -> nix::Result<Self> {
        let status = fstat(&handle)?;
        Ok(Self { handle, name: None, mode: Some(status.st_mode), names: status.st_nlink })
    }

    pub fn is(&self, kind: u32) -> bool {
        self.mode.is_some_and(|mode| mode & libc::S_IFMT == kind)
    }
}

/// What to do with a last part that is a symbolic link.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Last {
    Follow,
    /// Follow it only if a slash comes after it.
    Keep,
    /// Never follow it: the call makes, moves or removes that very name.
    Entry,
}

pub(super) struct Walk {
    pub caller: Caller,
    pub start: RawFd,
    /// `openat2` can make the starting folder the root.
    pub is_rooted_at_start: bool,
}

impl Walk {
    /// `None` if the path leads nowhere, so that the kernel will fail the call.
    pub fn resolve(&self, path: &[u8], last: Last) -> nix::Result<Option<Found>> {
        if path.is_empty() {
            return Ok(None);
        }
        let is_absolute = path.starts_with(b"/");
        let folder = if is_absolute { self.root()? } else { self.caller.file(self.start)? };
        match self.descend(folder, path, last) {
            Err(Errno::ENOENT | Errno::ENOTDIR | Errno::ELOOP | Errno::ENAMETOOLONG) => Ok(None),
            result => result.map(Some),
        }
    }

    fn descend(&self, mut folder: OwnedFd, path: &[u8], last: Last) -> nix::Result<Found> {
        let follows = last == Last::Follow || last == Last::Keep && path.ends_with(b"/");
        let mut ahead: Vec<Vec<u8>> = Vec::new();
        match leap(&folder, path)? {
            Some((parent, name)) => {
                folder = parent;
                ahead.push(name.to_vec());
            }
            None => push_parts(&mut ahead, path),
        }
        let mut links = 0;
        while let Some(name) = ahead.pop() {
            if name == b"." || name == b".." && self.is_root(&folder)? {
                continue;
            }
            let status = match fstatat(&folder, name.as_slice(), AtFlags::AT_SYMLINK_NOFOLLOW) {
                Err(Errno::ENOENT) => None,
                status => Some(status?),
            };
            let mode = status.map(|status| status.st_mode);
            let is_link = mode.is_some_and(|mode| mode & libc::S_IFMT == libc::S_IFLNK);
            if ahead.is_empty() && name != b".." && !(is_link && follows) {
                let names = status.map_or(0, |status| status.st_nlink);
                return Ok(Found { handle: folder, name: Some(name), mode, names });
            }
            if !is_link {
                let flags = HANDLE | OFlag::O_NOFOLLOW | OFlag::O_DIRECTORY;
                folder = openat(&folder, name.as_slice(), flags, Mode::empty())?;
                continue;
            }
            links += 1;
            if links > MAX_LINKS {
                return Err(Errno::ELOOP);
            }
            folder = self.follow(folder, &name, &mut ahead)?;
        }
        Found::itself(folder)
    }

    /// Returns where to go on from.
    fn follow(
        &self,
        folder: OwnedFd,
        link: &[u8],
        ahead: &mut Vec<Vec<u8>>,
    ) -> nix::Result<OwnedFd> {
        if fstatfs(&folder)?.filesystem_type() == PROC_SUPER_MAGIC {
            match link {
                b"self" => return self.caller.process_folder(),
                b"thread-self" => return self.caller.thread_folder(),
                _ if fstat(&folder)?.st_ino == PROC_ROOT_INODE => {}
                // Such a link leads straight to an open file, whatever its text says.
                _ => return openat(&folder, link, HANDLE, Mode::empty()),
            }
        }
        let target = readlinkat(&folder, link)?.into_vec();
        push_parts(ahead, &target);
        if target.starts_with(b"/") { self.root() } else { Ok(folder) }
    }

    fn root(&self) -> nix::Result<OwnedFd> {
        if self.is_rooted_at_start { self.caller.file(self.start) } else { self.caller.root() }
    }

    fn is_root(&self, folder: &OwnedFd) -> nix::Result<bool> {
        let root = fstat(self.root()?)?;
        let folder = fstat(folder)?;
        Ok((root.st_dev, root.st_ino) == (folder.st_dev, folder.st_ino))
    }
}

/// Opens the last part's folder with one call, if no link and no `..` lies on the way.
fn leap<'a>(folder: &OwnedFd, path: &'a [u8]) -> nix::Result<Option<(OwnedFd, &'a [u8])>> {
    let path = &path[path.iter().take_while(|byte| **byte == b'/').count()..];
    let Some(slash) = memchr::memrchr(b'/', path) else { return Ok(None) };
    let (parent, name) = (&path[..slash], &path[slash + 1..]);
    if name.is_empty() || parent.split(|byte| *byte == b'/').any(|part| part == b"..") {
        return Ok(None);
    }
    let flags = HANDLE | OFlag::O_DIRECTORY;
    let how = OpenHow::new().flags(flags).resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
    match openat2(folder, parent, how) {
        Ok(parent) => Ok(Some((parent, name))),
        Err(Errno::ENOENT) => Err(Errno::ENOENT),
        Err(_) => Ok(None),
    }
}

/// The first part ends up on top.
fn push_parts(ahead: &mut Vec<Vec<u8>>, path: &[u8]) {
    let parts = path.rsplit(|byte| *byte == b'/').filter(|part| !part.is_empty());
    ahead.extend(parts.map(<[u8]>::to_vec));
}
