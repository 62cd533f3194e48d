//! Namespaces: read-only mounts stop what Landlock does not see, such as `chmod`.

use std::fs;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::OnceLock;

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::sys::socket::{AddressFamily, SockFlag, SockType, socket};
use nix::unistd::{getegid, geteuid};

use super::access::open_exactly;
use super::plan::Plan;
use super::this_process::own_command;

pub const PROBE_MODE: &str = "__probe";
const SHARED_MEMORY: &str = "/dev/shm";
const WHOLE_TREE: i32 = libc::AT_EMPTY_PATH | libc::AT_RECURSIVE;

/// Tried once in a child: some systems let a namespace be made and then refuse all use of it, with
/// no way back.
pub fn has_namespaces() -> bool {
    static AVAILABLE: OnceLock<bool> = OnceLock::new();
    *AVAILABLE.get_or_init(|| {
        let mut probe = own_command(PROBE_MODE);
        probe.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        probe.status().is_ok_and(|status| status.success())
    })
}

pub fn probe() -> Result<()> {
    enter()?;
    copy(Path::new("/"))?;
    make_read_only(&open_exactly(Path::new("/"))?)?;
    Ok(own_terminals()?)
}

/// Leaves only the plan's writable paths on writable mounts. Returns further paths that are now
/// private to the worker.
pub fn isolate(plan: &Plan, network: bool) -> Result<Option<PathBuf>> {
    enter()?;
    if !network {
        own_network().context("cannot make a network namespace")?;
    }
    // Copied first, since a copy of a read-only mount is read-only. A nested grant would only break
    // renames.
    let writable = &plan.grants.write;
    let outermost =
        |path: &&PathBuf| !writable.iter().any(|other| other != *path && path.starts_with(other));
    let copies: Vec<_> = writable.iter().filter(outermost).map(|path| (path, copy(path))).collect();
    if !writable.iter().any(|path| path == Path::new("/")) {
        make_read_only(&open_exactly(Path::new("/"))?)?;
    }
    for (path, tree) in copies {
        unless_gone(path, tree.and_then(|tree| attach(&tree, path)))?;
    }
    own_terminals()?;
    let granted =
        writable.iter().chain(&plan.grants.read).any(|path| path.starts_with(SHARED_MEMORY));
    if granted || !Path::new(SHARED_MEMORY).is_dir() {
        return Ok(None);
    }
    mount(
        Some("tmpfs"),
        SHARED_MEMORY,
        Some("tmpfs"),
        MsFlags::MS_NOSUID | MsFlags::MS_NODEV,
        Some("mode=0700"),
    )?;
    Ok(Some(fs::canonicalize(SHARED_MEMORY)?))
}

fn enter() -> Result<()> {
    let spaces = CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWIPC;
    // Root needs no user namespace, and in one it would see other users' files as nobody's.
    if unshare(spaces).is_err() {
        let (user, group) = (geteuid(), getegid());
        unshare(spaces | CloneFlags::CLONE_NEWUSER)?;
        fs_err::write("/proc/self/setgroups", "deny")?;
        fs_err::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
        fs_err::write("/proc/self/gid_map", format!("{group} {group} 1"))?;
    }
    // Nothing mounted from here on shows outside.
    Ok(mount(None::<&str>, "/", None::<&str>, MsFlags::MS_REC | MsFlags::MS_SLAVE, None::<&str>)?)
}

fn own_terminals() -> nix::Result<()> {
    let flags = MsFlags::MS_NOSUID | MsFlags::MS_NOEXEC;
    mount(
        Some("devpts"),
        "/dev/pts",
        Some("devpts"),
        flags,
        Some("newinstance,ptmxmode=0666,mode=0600"),
    )
}

/// A network of loopback alone, so that a test suite can still talk to its own server.
fn own_network() -> nix::Result<()> {
    unshare(CloneFlags::CLONE_NEWNET)?;
    let control = socket(AddressFamily::Inet, SockType::Datagram, SockFlag::SOCK_CLOEXEC, None)?;
    // SAFETY: All zeroes is a valid `ifreq`, and it outlives the call.
    Errno::result(unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&b"lo".map(|letter| letter as libc::c_char));
        request.ifr_ifru.ifru_flags = libc::IFF_UP as libc::c_short;
        libc::ioctl(control.as_raw_fd(), libc::SIOCSIFFLAGS as _, &raw const request)
    })
    .map(drop)
}

/// A path that has been removed, or has become a symlink, is neither granted nor in need of a
/// mount.
fn unless_gone(path: &Path, outcome: nix::Result<()>) -> Result<()> {
    match outcome {
        Err(Errno::ENOENT | Errno::ENOTDIR | Errno::ELOOP) => Ok(()),
        other => other.with_context(|| format!("cannot mount {}", path.display())),
    }
}

/// A detached copy of the mounts at and beneath `path`.
fn copy(path: &Path) -> nix::Result<OwnedFd> {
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

fn attach(tree: &OwnedFd, path: &Path) -> nix::Result<()> {
    let (target, here) = (open_exactly(path)?, c"".as_ptr());
    let flags = libc::MOVE_MOUNT_F_EMPTY_PATH | libc::MOVE_MOUNT_T_EMPTY_PATH;
    // SAFETY: Both paths are C strings.
    Errno::result(unsafe {
        libc::syscall(libc::SYS_move_mount, tree.as_raw_fd(), here, target.as_raw_fd(), here, flags)
    })
    .map(drop)
}

fn make_read_only(tree: &OwnedFd) -> nix::Result<()> {
    // `struct mount_attr`: flags to set, flags to clear, propagation and user namespace.
    let change: [u64; 4] = [libc::MOUNT_ATTR_RDONLY, 0, 0, 0];
    let (here, size) = (c"".as_ptr(), size_of_val(&change));
    // SAFETY: The path is a C string, and `change` is as long as stated.
    Errno::result(unsafe {
        libc::syscall(libc::SYS_mount_setattr, tree.as_raw_fd(), here, WHOLE_TREE, &change, size)
    })
    .map(drop)
}
