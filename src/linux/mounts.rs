//! Namespaces: read-only mounts stop what Landlock does not see, such as `chmod`.

use std::fs;
use std::os::fd::AsRawFd;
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
use super::covers::cover;
use super::mount_tree::{attach, copy, make_read_only};
use super::plan::{Cover, Plan};
use super::this_process::own_command;

pub const PROBE_MODE: &str = "__probe";
const SHARED_MEMORY: &str = "/dev/shm";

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
    // A cover whose private folder a command has removed is left out.
    let covers = plan.covers.iter().filter_map(|each| Some((each, copy(&each.private).ok()?)));
    let covers: Vec<_> = covers.collect();
    if !writable.iter().any(|path| path == Path::new("/")) {
        make_read_only(&open_exactly(Path::new("/"))?)?;
    }
    for (path, tree) in copies {
        unless_gone(path, tree.and_then(|tree| attach(&tree, path)))?;
    }
    let mut kept: Vec<_> = writable.iter().chain(&plan.grants.read).map(PathBuf::as_path).collect();
    for (Cover { shared, .. }, private) in covers {
        let covered = cover(shared, &private, &kept);
        covered.with_context(|| format!("cannot make {} private", shared.display()))?;
        kept.push(shared);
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
