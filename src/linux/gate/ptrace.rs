//! The requests of ptrace. nix's wrappers would lose real-time signals, so these are raw.

use std::mem;

use nix::errno::Errno;
use nix::unistd::Pid;

pub(super) fn seize(thread: Pid, options: i32) -> nix::Result<()> {
    // SAFETY: The request takes no pointer.
    unsafe { ptrace(libc::PTRACE_SEIZE.into(), thread, 0, options as usize) }
}

/// Fails only if the tracee has been killed.
pub(super) fn detach(tracee: Pid) {
    // SAFETY: The request takes no pointer.
    let _ = unsafe { ptrace(libc::PTRACE_DETACH.into(), tracee, 0, 0) };
}

/// Fails only if the tracee has been killed.
pub(super) fn resume(tracee: Pid, signal: i32) {
    // SAFETY: The request takes no pointer.
    let _ = unsafe { ptrace(libc::PTRACE_CONT.into(), tracee, 0, signal as usize) };
}

/// Job control has stopped it, and `SIGCONT` will bring it back to us.
pub(super) fn leave_stopped(tracee: Pid) {
    // SAFETY: The request takes no pointer.
    let _ = unsafe { ptrace(libc::PTRACE_LISTEN.into(), tracee, 0, 0) };
}

pub(super) fn registers(tracee: Pid) -> nix::Result<libc::user_regs_struct> {
    // SAFETY: It holds only numbers.
    let mut registers: libc::user_regs_struct = unsafe { mem::zeroed() };
    transfer(libc::PTRACE_GETREGSET.into(), tracee, libc::NT_PRSTATUS, &mut registers)?;
    Ok(registers)
}

/// Gets or sets a set of registers.
pub(super) fn transfer<T>(
    request: i64,
    tracee: Pid,
    set: i32,
    registers: &mut T,
) -> nix::Result<()> {
    let mut buffer =
        libc::iovec { iov_base: (&raw mut *registers).cast(), iov_len: size_of::<T>() };
    // SAFETY: The kernel stays within the buffer, and registers are plain numbers.
    unsafe { ptrace(request, tracee, set as usize, &raw mut buffer as usize) }
}

/// # Safety
/// Where `request` takes `data` as a pointer, it must be valid.
pub(super) unsafe fn ptrace(
    request: i64,
    tracee: Pid,
    address: usize,
    data: usize,
) -> nix::Result<()> {
    let tracee = i64::from(tracee.as_raw());
    // SAFETY: The caller has promised it.
    let result = unsafe { libc::syscall(libc::SYS_ptrace, request, tracee, address, data) };
    Errno::result(result).map(drop)
}
