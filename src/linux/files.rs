//! The file calls that only Linux has.

use std::ffi::{CStr, OsStr};
use std::fs::{File, Permissions};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread;

use nix::NixPath;
use nix::errno::Errno;
use nix::fcntl::{
    AT_FDCWD, AtFlags, FallocateFlags, OFlag, OpenHow, ResolveFlag, fallocate, openat, openat2,
    renameat,
};
use nix::sys::stat::Mode;
use nix::sys::statfs::{EXT4_SUPER_MAGIC, FsType, fstatfs};
use nix::unistd::linkat;

/// `nix` has no name for it with musl.
const XFS_MAGIC: FsType = FsType(0x5846_5342);

/// Opens a file without reading it, or waking a device or a FIFO.
pub const HANDLE_ONLY: OFlag = OFlag::O_PATH;

/// A handle on a folder, whose path must hold no symbolic link.
pub fn open_base(path: &Path) -> io::Result<OwnedFd> {
    Ok(open_direct(path, HANDLE_ONLY | OFlag::O_DIRECTORY)?.into())
}

/// Opens an absolute path without following a symbolic link.
pub fn open_direct(path: &Path, flags: OFlag) -> io::Result<File> {
    open_with(AT_FDCWD, path, flags, ResolveFlag::empty())
}

/// Opens `path` without leaving `folder` or following a symbolic link.
pub fn open_beneath(folder: impl AsFd, path: &Path, flags: OFlag) -> io::Result<File> {
    open_with(folder, path, flags, ResolveFlag::RESOLVE_BENEATH)
}

/// Opens an absolute path for reading, unless another file is mounted in its place.
pub fn open_unless_mounted(path: &Path) -> io::Result<File> {
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(Errno::EISDIR)?;
    open_with(open_base(folder)?, name.as_ref(), OFlag::O_RDONLY, ResolveFlag::RESOLVE_NO_XDEV)
}

fn open_with(
    folder: impl AsFd,
    path: &Path,
    mut flags: OFlag,
    limits: ResolveFlag,
) -> io::Result<File> {
    // Without `O_NONBLOCK`, a FIFO that took the place of a file would hang the open.
    if !flags.contains(OFlag::O_PATH) {
        flags |= OFlag::O_NONBLOCK | OFlag::O_NOCTTY;
    }
    let resolve = limits | ResolveFlag::RESOLVE_NO_SYMLINKS;
    let how = OpenHow::new().flags(flags | OFlag::O_CLOEXEC).resolve(resolve);
    Ok(openat2(folder, path, how)?.into())
}

/// A path that leads to this very file while it is open, whatever happens to its name.
pub fn descriptor_path(file: &impl AsFd) -> PathBuf {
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

/// Swaps two names in one step. Watchers hear of the arrival at `name` last, as after a rename.
/// Fails with `EINVAL` on a file system that cannot.
pub fn exchange(
    folder: impl AsFd,
    name: &OsStr,
    other_folder: impl AsFd,
    other_name: &OsStr,
) -> nix::Result<()> {
    rename_with(folder, name, other_folder, other_name, libc::RENAME_EXCHANGE)
}

/// Renames, unless something has the new name.
pub fn rename_to_free(
    folder: impl AsFd,
    name: &OsStr,
    new_folder: impl AsFd,
    new_name: &OsStr,
) -> nix::Result<()> {
    match rename_with(&folder, name, &new_folder, new_name, libc::RENAME_NOREPLACE) {
        // The kernel has found the name free, but the file system cannot promise that it stays so.
        Err(Errno::EINVAL) => renameat(folder, name, new_folder, new_name),
        renamed => renamed,
    }
}

/// By its number, because musl has no function for it.
fn rename_with(
    folder: impl AsFd,
    name: &OsStr,
    new_folder: impl AsFd,
    new_name: &OsStr,
    flags: u32,
) -> nix::Result<()> {
    let from = folder.as_fd().as_raw_fd();
    let to = new_folder.as_fd().as_raw_fd();
    let rename = |name: &CStr, new_name: &CStr| {
        // SAFETY: Both descriptors are open, and both names end with a zero.
        unsafe {
            libc::syscall(libc::SYS_renameat2, from, name.as_ptr(), to, new_name.as_ptr(), flags)
        }
    };
    let result =
        name.with_nix_path(|name| new_name.with_nix_path(|new_name| rename(name, new_name)))??;
    Errno::result(result).map(drop)
}

/// A file with no name yet, on the file system of `folder`. It goes with its last handle.
pub fn create_nameless(folder: impl AsFd, mode: Mode) -> io::Result<File> {
    Ok(openat(folder, ".", OFlag::O_TMPFILE | OFlag::O_RDWR | OFlag::O_CLOEXEC, mode)?.into())
}

pub fn give_name(nameless: &File, folder: impl AsFd, name: &OsStr) -> io::Result<()> {
    let source = descriptor_path(nameless);
    Ok(linkat(AT_FDCWD, &source, folder, name, AtFlags::AT_SYMLINK_FOLLOW)?)
}

/// Has the device start on the content, so that [`write_out`] later has less to wait for.
pub fn start_write_out(file: &File) {
    // SAFETY: The descriptor is open.
    unsafe { libc::sync_file_range(file.as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE) };
}

/// Makes sure that no later rename of the file reaches the disk before its content does.
///
/// ext4 and XFS journal in order, so it is enough that the content has been handed to the device.
/// That spares the commit of the journal and the flush of the device's cache, which take longer.
pub fn write_out(file: &File) -> io::Result<()> {
    let kind = fstatfs(file)?.filesystem_type();
    if kind != EXT4_SUPER_MAGIC && kind != XFS_MAGIC {
        return file.sync_data();
    }
    let flags = libc::SYNC_FILE_RANGE_WAIT_BEFORE
        | libc::SYNC_FILE_RANGE_WRITE
        | libc::SYNC_FILE_RANGE_WAIT_AFTER;
    // SAFETY: The descriptor is open.
    if unsafe { libc::sync_file_range(file.as_raw_fd(), 0, 0, flags) } == 0 {
        return Ok(());
    }
    match Errno::last() {
        Errno::ENOSYS | Errno::EPERM => file.sync_data(),
        errno => Err(errno.into()),
    }
}

/// To free a removed file's blocks takes longer than the rest of an edit's system calls together.
/// That happens when its last handle closes, so another thread closes it, unless that one is
/// behind.
pub fn close_later(file: File) {
    static CLOSER: LazyLock<SyncSender<File>> = LazyLock::new(|| {
        let (sender, files) = sync_channel(8);
        let _ = thread::Builder::new().spawn(move || files.into_iter().for_each(drop));
        sender
    });
    let _ = CLOSER.try_send(file);
}

/// Flushes all of the file system that holds `folder`.
pub fn flush_file_system(folder: &Path) -> io::Result<()> {
    Ok(nix::unistd::syncfs(File::open(folder)?)?)
}

/// Sets the mode of what an `O_PATH` handle names, which needs no permission on it.
pub fn set_mode(handle: impl AsFd, permissions: u32) -> io::Result<()> {
    std::fs::set_permissions(descriptor_path(&handle), Permissions::from_mode(permissions))
}
