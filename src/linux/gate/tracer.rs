//! Stops calls with ptrace, and passes on every signal and stop as if nobody traced.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Instant;

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::alarm::Alarm;
use super::filter::TRACE_MARK;
use super::ptrace::{self, leave_stopped, ptrace, resume, transfer};
use super::stop::{Bell, Event, Stop, Stopper};

const OPTIONS: i32 = libc::PTRACE_O_TRACESECCOMP
    | libc::PTRACE_O_TRACEFORK
    | libc::PTRACE_O_TRACEVFORK
    | libc::PTRACE_O_TRACECLONE
    | libc::PTRACE_O_TRACEEXEC
    | libc::PTRACE_O_EXITKILL;
const GET_SYSCALL_INFO: i64 = 0x420e;
const INFO_OF_SECCOMP: u8 = 3;

pub(super) struct Tracer {
    alarm: Arc<Alarm>,
    /// The id of each stop that has no answer yet, by its caller.
    waiting: HashMap<Pid, u64>,
    last_id: u64,
}

/// The kernel's `ptrace_syscall_info` at a seccomp stop.
#[derive(Default)]
#[repr(C)]
struct CallInfo {
    kind: u8,
    _architecture: u32,
    _pointers: [u64; 2],
    number: i64,
    arguments: [u64; 6],
    mark: u32,
}

impl Tracer {
    /// When this OS thread ends, the kernel kills all that it traces.
    pub fn seize(runner: Pid) -> io::Result<Self> {
        let alarm = Arc::new(Alarm::new()?);
        ptrace::seize(runner, OPTIONS)?;
        Ok(Self { alarm, waiting: HashMap::new(), last_id: 0 })
    }

    fn take(&mut self, caller: Pid) -> Event {
        match call_info(caller) {
            Some(CallInfo { number, arguments, mark: TRACE_MARK, .. }) => {
                self.last_id += 1;
                self.waiting.insert(caller, self.last_id);
                Event::Stopped(Stop { id: self.last_id, caller, number, arguments })
            }
            // The command's own filter asked for a tracer. This is what it gets when there is none.
            _ => {
                refuse(caller, Errno::ENOSYS);
                Event::Woken
            }
        }
    }
}

impl Stopper for Tracer {
    fn next(&mut self, until: Option<Instant>) -> io::Result<Event> {
        let (tracee, status) = match self.alarm.wait_for_tracee(until) {
            Err(Errno::EINTR) => return Ok(Event::Woken),
            Err(Errno::ECHILD) => return Ok(Event::Ended),
            result => result?,
        };
        self.waiting.remove(&tracee);
        if !libc::WIFSTOPPED(status) {
            return Ok(Event::Woken);
        }
        let signal = libc::WSTOPSIG(status);
        match status >> 16 {
            libc::PTRACE_EVENT_SECCOMP => return Ok(self.take(tracee)),
            libc::PTRACE_EVENT_STOP if signal != libc::SIGTRAP => leave_stopped(tracee),
            0 => resume(tracee, signal),
            _ => resume(tracee, 0),
        }
        Ok(Event::Woken)
    }

    fn answer(&mut self, stop: &Stop, answer: Result<(), Errno>) -> io::Result<()> {
        self.waiting.remove(&stop.caller);
        match answer {
            Ok(()) => resume(stop.caller, 0),
            Err(errno) => refuse(stop.caller, errno),
        }
        Ok(())
    }

    fn complete(&mut self, stop: &Stop, value: u64) -> io::Result<()> {
        self.waiting.remove(&stop.caller);
        return_early(stop.caller, value);
        Ok(())
    }

    fn is_waiting(&self, stop: &Stop) -> bool {
        self.waiting.get(&stop.caller) == Some(&stop.id) && call_info(stop.caller).is_some()
    }

    fn bell(&self) -> Bell {
        let alarm = Arc::clone(&self.alarm);
        Arc::new(move || alarm.ring())
    }
}

fn call_info(tracee: Pid) -> Option<CallInfo> {
    let mut info = CallInfo::default();
    // SAFETY: The kernel writes no more than the size that it is given.
    unsafe { ptrace(GET_SYSCALL_INFO, tracee, size_of::<CallInfo>(), &raw mut info as usize) }
        .ok()?;
    (info.kind == INFO_OF_SECCOMP).then_some(info)
}

fn refuse(tracee: Pid, errno: Errno) {
    return_early(tracee, (-(errno as i64)).cast_unsigned());
}

fn return_early(tracee: Pid, result: u64) {
    match skip_call(tracee, result) {
        Ok(()) => resume(tracee, 0),
        Err(Errno::ESRCH) => {}
        Err(_) => drop(kill(tracee, Signal::SIGKILL)),
    }
}

fn skip_call(tracee: Pid, result: u64) -> nix::Result<()> {
    let mut registers = ptrace::registers(tracee)?;
    #[cfg(target_arch = "x86_64")]
    {
        registers.orig_rax = u64::MAX;
        registers.rax = result;
    }
    #[cfg(target_arch = "aarch64")]
    {
        const NT_ARM_SYSTEM_CALL: i32 = 0x404;
        transfer(libc::PTRACE_SETREGSET.into(), tracee, NT_ARM_SYSTEM_CALL, &mut -1_i32)?;
        registers.regs[0] = result;
    }
    transfer(libc::PTRACE_SETREGSET.into(), tracee, libc::NT_PRSTATUS, &mut registers)
}
