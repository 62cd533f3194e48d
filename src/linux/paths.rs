//! Places and file handles that are particular to Linux.

use std::os::fd::AsFd;

use nix::fcntl::{FcntlArg, fcntl};

/// Programs, libraries and machine-wide settings. Users' data (`/home`, `/srv`, `/var`, `/run`,
/// `/tmp`) is not here.
pub const SYSTEM_FOLDERS: &str = "/usr /bin /sbin /lib /lib32 /lib64 /libx32 /etc /opt /proc /sys \
    /nix/store /nix/var/nix/profiles /gnu/store /snap /var/lib/dpkg /var/lib/rpm \
    /var/lib/ca-certificates /var/cache/fontconfig /run/systemd/resolve /run/resolvconf \
    /run/current-system /etc/resolv.conf";

/// Lets a pipe hold `bytes`, if it is a pipe and the user's quota allows.
pub fn widen_pipe(pipe: impl AsFd, bytes: usize) {
    let _ = fcntl(pipe, FcntlArg::F_SETPIPE_SZ(bytes.try_into().unwrap_or(i32::MAX)));
}
