//! The file calls that only Linux has.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, FallocateFlags, OFlag, OpenHow, ResolveFlag, fallocate, openat2};

/// Opens a file without reading it, or waking a device or a FIFO.
pub const HANDLE_ONLY: OFlag = OFlag::O_PATH;

/// A handle on a folder, whose path must hold no symbolic link.
pub fn open_base(path: &Path) -> io::Result<OwnedFd> {
    let flags = OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC;
    let how = OpenHow::new().flags(flags).resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
    Ok(openat2(AT_FDCWD, path, how)?)
}

/// Opens `path` without leaving `folder` or following a symbolic link.
pub fn open_beneath(folder: impl AsFd, path: &Path, mut flags: OFlag) -> io::Result<File> {
    // Without `O_NONBLOCK`, a FIFO that took the place of a file would hang the open.
    if !flags.contains(OFlag::O_PATH) {
        flags |= OFlag::O_NONBLOCK | OFlag::O_NOCTTY;
    }
    let resolve = ResolveFlag::RESOLVE_BENEATH | ResolveFlag::RESOLVE_NO_SYMLINKS;
    let how = OpenHow::new().flags(flags | OFlag::O_CLOEXEC).resolve(resolve);
    Ok(openat2(folder, path, how)?.into())
}

/// A path that leads to this very file while it is open, whatever happens to its name.
pub fn descriptor_path(file: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd()).into()
}

/// Read from `/proc`, because the system call can only ask by changing it, for every OS thread.
pub fn umask() -> u32 {
    static UMASK: LazyLock<u32> = LazyLock::new(|| {
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        let value = status.lines().find_map(|line| line.strip_prefix("Umask:"));
        value.and_then(|value| u32::from_str_radix(value.trim(), 8).ok()).unwrap_or(0o077)
    });
    *UMASK
}

/// Takes the space for `length` bytes now, where the file system can. The file's size stays.
pub fn reserve(file: &File, length: u64) -> io::Result<()> {
    match fallocate(file, FallocateFlags::FALLOC_FL_KEEP_SIZE, 0, length.max(1) as i64) {
        Ok(()) | Err(Errno::EOPNOTSUPP) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}
