//! Has a call made again that a signal interrupted on its way to the listener.

use std::os::fd::RawFd;

use libc::user_regs_struct as Registers;
use nix::unistd::Pid;

use super::caller::Caller;
use super::decode::stopped_calls;
use super::process_calls::{PRIORITY_CALLS, SIGNAL_CALLS, TUNING_CALLS};
use super::ptrace::{registers, transfer};
use super::resolve::{Last, Walk};

/// Calls that a gate may stop besides those on files, and that never wait by themselves.
fn instant_calls() -> impl Iterator<Item = i64> {
    let others = [libc::SYS_rt_sigaction, libc::SYS_ptrace, libc::SYS_bind, libc::SYS_listen];
    others.into_iter().chain(SIGNAL_CALLS).chain(PRIORITY_CALLS).chain(TUNING_CALLS)
}

/// A call's number, and its first two arguments.
type Interrupted = (i64, [u64; 2]);

/// The tracee must be stopped for the delivery of a signal.
pub(super) fn restart_if_interrupted(tracee: Pid) -> nix::Result<()> {
    let caller = Caller(tracee);
    let mut registers = registers(tracee)?;
    let call = interrupted_call(caller, &registers);
    if !call.is_some_and(|call| waits_only_for_gate(caller, call)) {
        return Ok(());
    }
    force_restart(&mut registers);
    transfer(libc::PTRACE_SETREGSET.into(), tracee, libc::NT_PRSTATUS, &mut registers)
}

#[cfg(target_arch = "x86_64")]
fn interrupted_call(_caller: Caller, registers: &Registers) -> Option<Interrupted> {
    /// The kernel's own result for a call that fails with `EINTR` unless the handler restarts it.
    const ERESTARTSYS: i64 = -512;
    let call = (registers.orig_rax.cast_signed(), [registers.rdi, registers.rsi]);
    (registers.rax.cast_signed() == ERESTARTSYS).then_some(call)
}

#[cfg(target_arch = "x86_64")]
fn force_restart(registers: &mut Registers) {
    /// The kernel's own result for a call that is restarted after any handler.
    const ERESTARTNOINTR: i64 = -513;
    registers.rax = ERESTARTNOINTR.cast_unsigned();
}

/// Before a tracer sees the signal, the kernel has set the tracee back to make the call again. One
/// that was only about to make the call looks the same, and [`force_restart`] does it no harm.
#[cfg(target_arch = "aarch64")]
fn interrupted_call(caller: Caller, registers: &Registers) -> Option<Interrupted> {
    /// The instruction `svc #0`.
    const SYSTEM_CALL: u32 = 0xd400_0001;
    let mut instruction = [0; 4];
    caller.read(registers.pc, &mut instruction).ok()?;
    let call = (registers.regs[8].cast_signed(), [registers.regs[0], registers.regs[1]]);
    (u32::from_le_bytes(instruction) == SYSTEM_CALL).then_some(call)
}

/// The kernel turns the restart into `EINTR` only if the tracer left the program counter as it was.
/// A tag in its top byte changes the number but not the place: the processor drops the tag when the
/// handler returns.
#[cfg(target_arch = "aarch64")]
fn force_restart(registers: &mut Registers) {
    const TAG: u64 = 1 << 56;
    registers.pc |= TAG;
}

/// A call that can wait outside the gate too must stay open to interruption.
fn waits_only_for_gate(caller: Caller, (number, [first, second]): Interrupted) -> bool {
    match number {
        #[cfg(target_arch = "x86_64")]
        libc::SYS_open | libc::SYS_creat => !is_pipe(caller, libc::AT_FDCWD, first),
        libc::SYS_openat | libc::SYS_openat2 => !is_pipe(caller, first as RawFd, second),
        libc::SYS_connect | libc::SYS_sendto | libc::SYS_sendmsg | libc::SYS_sendmmsg => {
            is_nonblocking(caller, first as RawFd)
        }
        libc::SYS_fcntl => second as i32 == libc::F_SETOWN,
        _ => stopped_calls().chain(instant_calls()).any(|known| known == number),
    }
}

fn is_nonblocking(caller: Caller, descriptor: RawFd) -> bool {
    let info = caller.read_entry(&format!("fdinfo/{descriptor}")).unwrap_or_default();
    let info = String::from_utf8_lossy(&info);
    let flags = info.lines().find_map(|line| line.strip_prefix("flags:"));
    let flags = flags.and_then(|flags| i32::from_str_radix(flags.trim(), 8).ok());
    flags.is_some_and(|flags| flags & libc::O_NONBLOCK != 0)
}

fn is_pipe(caller: Caller, start: RawFd, path: u64) -> bool {
    let walk = Walk { caller, start, is_rooted_at_start: false };
    let found = caller.read_string(path).and_then(|path| walk.resolve(&path, Last::Follow));
    matches!(found, Ok(Some(found)) if found.is(libc::S_IFIFO))
}
