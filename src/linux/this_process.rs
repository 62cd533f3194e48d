//! Settings of the running process, and starting its binary again.

use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};

/// Still this very binary after an upgrade has replaced the file.
const OWN_BINARY: &str = "/proc/self/exe";

/// Keeps this process's memory, environment and descriptors from other processes of the same user,
/// and out of core dumps. A program that it executes is not affected.
pub fn forbid_inspection() -> Result<()> {
    nix::sys::prctl::set_dumpable(false).context("cannot make the process non-dumpable")
}

/// For the calling OS thread alone. Its reads of the disk then yield to others too.
pub fn lower_priority() {
    // SAFETY: It takes a plain number.
    unsafe { libc::nice(19) };
}

/// A starter that ignores `SIGCHLD` passes that on, and the kernel would then throw away the exit
/// status of every child.
pub fn keep_child_statuses() {
    // SAFETY: The default action runs no code of ours.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
}

/// By default glibc hands memory back to the kernel after each call and faults it in again for the
/// next, yet keeps the buffers of one huge call for good. This makes it keep the small and return
/// the large.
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
pub(super) fn own_command(mode: &str) -> Command {
    let mut command = Command::new(OWN_BINARY);
    command.arg0("nc-launcher").arg(mode).env_clear().current_dir("/");
    command
}

/// Closes every descriptor above the standard three. Only for the start of a hidden mode.
pub(super) fn close_inherited() {
    // SAFETY: Nothing in this process owns such a descriptor yet.
    if unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) } != 0 {
        // Linux before 5.9, with the sandbox off. Ours are the lowest numbers.
        for descriptor in 3..256 {
            // SAFETY: As above.
            unsafe { libc::close(descriptor) };
        }
    }
}
