//! Copies, moves and changes whole trees of mounts.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::path::Path;

use nix::errno::Errno;

use super::access::open_exactly;

const WHOLE_TREE: i32 = libc::AT_EMPTY_PATH | libc::AT_RECURSIVE;

/// A detached copy of the mounts at and beneath `path`.
pub fn copy(path: &Path) -> nix::Result<OwnedFd> {
    let source = open_exactly(path)?;
    let flags = libc::OPEN_TREE_CLONE | (libc::O_CLOEXEC | WHOLE_TREE).cast_unsigned();
    // SAFETY: The path is a C string, and the descriptor that comes back has no other owner.
    unsafe {
        let tree = Errno::result(libc::syscall(
            libc::SYS_open_tree,
            source.as_raw_fd(),
            c"".as_ptr(),
            flags,
        ))?;
        Ok(OwnedFd::from_raw_fd(tree as i32))
    }
}

pub fn attach(tree: &OwnedFd, path: &Path) -> nix::Result<()> {
    let (target, here) = (open_exactly(path)?, c"".as_ptr());
    let flags = libc::MOVE_MOUNT_F_EMPTY_PATH | libc::MOVE_MOUNT_T_EMPTY_PATH;
    // SAFETY: Both paths are C strings.
    Errno::result(unsafe {
        libc::syscall(libc::SYS_move_mount, tree.as_raw_fd(), here, target.as_raw_fd(), here, flags)
    })
    .map(drop)
}

pub fn make_read_only(tree: &OwnedFd) -> nix::Result<()> {
    // `struct mount_attr`: flags to set, flags to clear, propagation and user namespace.
    let change: [u64; 4] = [libc::MOUNT_ATTR_RDONLY, 0, 0, 0];
    let (here, size) = (c"".as_ptr(), size_of_val(&change));
    // SAFETY: The path is a C string, and `change` is as long as stated.
    Errno::result(unsafe {
        libc::syscall(libc::SYS_mount_setattr, tree.as_raw_fd(), here, WHOLE_TREE, &change, size)
    })
    .map(drop)
}
