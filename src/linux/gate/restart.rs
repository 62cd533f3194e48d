//! Has a call made again that a signal interrupted on its way to the listener.

#[cfg(target_arch = "x86_64")]
pub(super) use x86_64::restart_if_interrupted;

#[cfg(not(target_arch = "x86_64"))]
pub(super) fn restart_if_interrupted(_tracee: nix::unistd::Pid) -> nix::Result<()> {
    Err(nix::Error::ENOSYS)
}

#[cfg(target_arch = "x86_64")]
mod x86_64 {
    use std::os::fd::RawFd;

    use nix::unistd::Pid;

    use crate::linux::gate::caller::Caller;
    use crate::linux::gate::decode::stopped_calls;
    use crate::linux::gate::ptrace::{registers, transfer};
    use crate::linux::gate::resolve::{Last, Walk};

    /// The kernel's own result for a call that fails with `EINTR` unless the handler restarts it.
    const ERESTARTSYS: i64 = -512;
    /// And for one that is restarted after any handler.
    const ERESTARTNOINTR: i64 = -513;

    /// Calls that a gate may stop besides those on files, and that never wait by themselves.
    const INSTANT_CALLS: [i64; 17] = [
        libc::SYS_rt_sigaction,
        libc::SYS_ptrace,
        libc::SYS_bind,
        libc::SYS_listen,
        libc::SYS_kill,
        libc::SYS_tkill,
        libc::SYS_tgkill,
        libc::SYS_rt_sigqueueinfo,
        libc::SYS_rt_tgsigqueueinfo,
        libc::SYS_pidfd_send_signal,
        libc::SYS_prlimit64,
        libc::SYS_setpriority,
        libc::SYS_ioprio_set,
        libc::SYS_sched_setaffinity,
        libc::SYS_sched_setscheduler,
        libc::SYS_sched_setparam,
        libc::SYS_sched_setattr,
    ];

    /// The tracee must be stopped for the delivery of a signal.
    pub fn restart_if_interrupted(tracee: Pid) -> nix::Result<()> {
        let mut registers = registers(tracee)?;
        let is_interrupted = registers.rax.cast_signed() == ERESTARTSYS;
        if !is_interrupted || !waits_only_for_gate(Caller(tracee), &registers) {
            return Ok(());
        }
        registers.rax = ERESTARTNOINTR.cast_unsigned();
        transfer(libc::PTRACE_SETREGSET.into(), tracee, libc::NT_PRSTATUS, &mut registers)
    }

    /// A call that can wait outside the gate too must stay open to interruption.
    fn waits_only_for_gate(caller: Caller, registers: &libc::user_regs_struct) -> bool {
        match registers.orig_rax.cast_signed() {
            libc::SYS_open | libc::SYS_creat => !is_pipe(caller, libc::AT_FDCWD, registers.rdi),
            libc::SYS_openat | libc::SYS_openat2 => {
                !is_pipe(caller, registers.rdi as RawFd, registers.rsi)
            }
            libc::SYS_connect | libc::SYS_sendto | libc::SYS_sendmsg | libc::SYS_sendmmsg => {
                is_nonblocking(caller, registers.rdi as RawFd)
            }
            libc::SYS_fcntl => registers.rsi as i32 == libc::F_SETOWN,
            number => stopped_calls().chain(INSTANT_CALLS).any(|known| known == number),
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
}
