//! Places and file handles that are particular to Linux.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::{fs, io};

use nix::fcntl::{AT_FDCWD, FcntlArg, OFlag, OpenHow, ResolveFlag, fcntl, openat2};

/// Programs, libraries and machine-wide settings. Users' data (`/home`, `/srv`, `/var`, `/run`,
/// `/tmp`) is not here.
pub const SYSTEM_FOLDERS: &str = "/usr /bin /sbin /lib /lib32 /lib64 /libx32 /etc /opt /proc /sys \
    /nix/store /nix/var/nix/profiles /gnu/store /snap /var/lib/dpkg /var/lib/rpm \
    /var/lib/ca-certificates /var/cache/fontconfig /run/systemd/resolve /run/resolvconf \
    /run/current-system /etc/resolv.conf";

/// A folder held open, so that paths through it stay beneath it whatever is renamed or linked
/// meanwhile.
#[derive(Debug)]
pub struct Anchor(OwnedFd);

impl Anchor {
    /// Fails if any part of `folder` is a symlink.
    pub fn open(folder: &Path) -> io::Result<Self> {
        let flags = OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC;
        Ok(Self(openat2(
            AT_FDCWD,
            folder,
            OpenHow::new().flags(flags).resolve(ResolveFlag::RESOLVE_NO_SYMLINKS),
        )?))
    }

    /// A path to the folder that is good while `self` lives.
    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }

    /// Where the folder is now, unless it was removed.
    pub fn location(&self) -> Option<PathBuf> {
        let linked = nix::sys::stat::fstat(&self.0).is_ok_and(|status| status.st_nlink > 0);
        fs::read_link(self.path()).ok().filter(|_| linked)
    }
}

/// Lets a pipe hold `bytes`, if it is a pipe and the user's quota allows.
pub fn widen_pipe(pipe: impl AsFd, bytes: usize) {
    let _ = fcntl(pipe, FcntlArg::F_SETPIPE_SZ(bytes.try_into().unwrap_or(i32::MAX)));
}
