//! All that is particular to Linux: Landlock, seccomp, namespaces, subreapers and `/proc`.

mod access;
mod copy;
mod file_call;
pub mod files;
mod filter;
pub mod gate;
mod launcher;
mod lease;
mod level;
mod mounts;
mod paths;
pub mod plan;
mod range_lock;
mod tree;

use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};

pub use access::{landlock_abi, separate_from_worker};
pub use copy::{copy_content, next_data};
pub use file_call::FileCall;
pub use launcher::{LAUNCH_MODE, SWEEP_GRACE, launch, launcher_command};
pub use lease::has_writer;
pub use level::Level;
pub use mounts::{PROBE_MODE, has_namespaces, probe};
pub use paths::{Anchor, SYSTEM_FOLDERS, widen_pipe};
pub use range_lock::RangeLock;
pub use tree::{
    Reaper, command_lines, own_memory, signal_descendants, signal_name, start_session, tree_memory,
};

/// Tells the worker how to execute this binary.
pub const SUPERVISOR_VARIABLE: &str = "NOTIONCODE_SUPERVISOR";
/// Set when `/dev/pts` is the machine's own: a JSON list of the paths that commands keep when they lose it.
pub const KEPT_PATHS_VARIABLE: &str = "NOTIONCODE_KEPT_PATHS";
/// Still this very binary after an upgrade has replaced the file.
const OWN_BINARY: &str = "/proc/self/exe";

/// Keeps the daemon's memory and environment from other processes of the same user, and out of core dumps.
pub fn harden_daemon() -> Result<()> {
    nix::sys::prctl::set_dumpable(false).context("cannot make the server non-dumpable")
}

/// By default glibc hands memory back to the kernel after each call and faults it in again for the next, yet keeps the
/// buffers of one huge call for good. This makes it keep the small and return the large.
pub fn tune_allocator() {
    #[cfg(target_env = "gnu")]
    for (setting, value) in [
        (libc::M_MMAP_THRESHOLD, 1 << 20),
        (libc::M_TRIM_THRESHOLD, 1 << 20),
        (libc::M_ARENA_MAX, 2),
    ] {
        // SAFETY: It only sets a parameter, under the allocator's own lock.
        unsafe { libc::mallopt(setting, value) };
    }
}

/// This binary in a hidden mode, under a name that killing the daemon by name does not match.
fn own_command(mode: &str) -> Command {
    let mut command = Command::new(OWN_BINARY);
    command.arg0("nc-launcher").arg(mode).env_clear().current_dir("/");
    command
}

/// Closes every descriptor above the standard three. Only for the start of a hidden mode.
pub fn close_inherited() {
    // SAFETY: Nothing in this process owns such a descriptor yet.
    if unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) } != 0 {
        // Linux before 5.9, with the sandbox off. Ours are the lowest numbers.
        for descriptor in 3..256 {
            // SAFETY: As above.
            unsafe { libc::close(descriptor) };
        }
    }
}
