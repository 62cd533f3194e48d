//! Stops calls with ptrace, and passes on every signal and stop as if nobody traced.
//!
//! nix's wrappers would lose real-time signals, so the calls here are raw.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{io, mem};

use nix::errno::Errno;
use nix::sys::signal::{
    SaFlags, SigAction, SigEvent, SigHandler, SigSet, SigevNotify, Signal, kill, sigaction,
};
use nix::sys::timer::{Expiration, Timer, TimerSetTimeFlags};
use nix::time::ClockId;
use nix::unistd::{Pid, gettid};

use super::filter::TRACE_MARK;
use super::stop::{Bell, Event, Stop, Stopper};

const OPTIONS: i32 = libc::PTRACE_O_TRACESECCOMP
    | libc::PTRACE_O_TRACEFORK
    | libc::PTRACE_O_TRACEVFORK
    | libc::PTRACE_O_TRACECLONE
    | libc::PTRACE_O_TRACEEXEC
    | libc::PTRACE_O_EXITKILL;
const GET_SYSCALL_INFO: i64 = 0x420e;
const INFO_OF_SECCOMP: u8 = 3;
/// Ignored by default, so that a handler which does nothing changes little for the process.
const ALARM_SIGNAL: Signal = Signal::SIGURG;
/// A signal that comes just before a wait does not end it, so the alarm repeats.
const ALARM_REPEAT: Duration = Duration::from_millis(2);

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
        // SAFETY: The request takes no pointer.
        unsafe { ptrace(libc::PTRACE_SEIZE.into(), runner, 0, OPTIONS as usize) }?;
        Ok(Self { alarm, waiting: HashMap::new(), last_id: 0 })
    }

    fn wait(&self, until: Option<Instant>) -> nix::Result<(Pid, i32)> {
        self.alarm.set(until)?;
        if self.alarm.has_rung.swap(false, Ordering::SeqCst) {
            return Err(Errno::EINTR);
        }
        let mut status = 0;
        SigSet::from(ALARM_SIGNAL).thread_unblock()?;
        // SAFETY: `status` outlives the call. The last flag skips other OS threads' children.
        let pid = unsafe { libc::waitpid(-1, &raw mut status, libc::__WALL | libc::__WNOTHREAD) };
        let pid = Errno::result(pid);
        SigSet::from(ALARM_SIGNAL).thread_block()?;
        Ok((Pid::from_raw(pid?), status))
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
        let (tracee, status) = match self.wait(until) {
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
        Arc::new(move || {
            alarm.has_rung.store(true, Ordering::SeqCst);
            let _ = alarm.set(Some(Instant::now()));
        })
    }
}

/// Interrupts `waitpid` on the OS thread that made it. Nothing else can end that wait.
struct Alarm {
    timer: Mutex<Timer>,
    has_rung: AtomicBool,
}

// SAFETY: A timer's id belongs to the process, and is a pointer only by its type.
unsafe impl Send for Alarm {}
// SAFETY: As above.
unsafe impl Sync for Alarm {}

impl Alarm {
    fn new() -> nix::Result<Self> {
        extern "C" fn do_nothing(_: i32) {}
        let action =
            SigAction::new(SigHandler::Handler(do_nothing), SaFlags::empty(), SigSet::empty());
        // SAFETY: The handler does nothing.
        unsafe { sigaction(ALARM_SIGNAL, &action) }?;
        let thread_id = gettid().as_raw();
        let target = SigevNotify::SigevThreadId { signal: ALARM_SIGNAL, thread_id, si_value: 0 };
        let timer = Timer::new(ClockId::CLOCK_MONOTONIC, SigEvent::new(target))?;
        Ok(Self { timer: Mutex::new(timer), has_rung: AtomicBool::new(false) })
    }

    fn set(&self, due: Option<Instant>) -> nix::Result<()> {
        // A delay of zero turns the timer off.
        let delay = due.map_or(Duration::ZERO, |due| {
            due.saturating_duration_since(Instant::now()) + Duration::from_nanos(1)
        });
        let expiration = Expiration::IntervalDelayed(delay.into(), ALARM_REPEAT.into());
        let mut timer = self.timer.lock().unwrap_or_else(PoisonError::into_inner);
        timer.set(expiration, TimerSetTimeFlags::empty())
    }
}

fn call_info(tracee: Pid) -> Option<CallInfo> {
    let mut info = CallInfo::default();
    // SAFETY: The kernel writes no more than the size that it is given.
    unsafe { ptrace(GET_SYSCALL_INFO, tracee, size_of::<CallInfo>(), &raw mut info as usize) }
        .ok()?;
    (info.kind == INFO_OF_SECCOMP).then_some(info)
}

/// Fails only if the tracee has been killed.
fn resume(tracee: Pid, signal: i32) {
    // SAFETY: The request takes no pointer.
    let _ = unsafe { ptrace(libc::PTRACE_CONT.into(), tracee, 0, signal as usize) };
}

/// Job control has stopped it, and `SIGCONT` will bring it back to us.
fn leave_stopped(tracee: Pid) {
    // SAFETY: The request takes no pointer.
    let _ = unsafe { ptrace(libc::PTRACE_LISTEN.into(), tracee, 0, 0) };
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
    // SAFETY: It holds only numbers.
    let mut registers: libc::user_regs_struct = unsafe { mem::zeroed() };
    transfer(libc::PTRACE_GETREGSET.into(), tracee, libc::NT_PRSTATUS, &mut registers)?;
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

/// Gets or sets a set of registers.
fn transfer<T>(request: i64, tracee: Pid, set: i32, registers: &mut T) -> nix::Result<()> {
    let mut buffer =
        libc::iovec { iov_base: (&raw mut *registers).cast(), iov_len: size_of::<T>() };
    // SAFETY: The kernel stays within the buffer, and registers are plain numbers.
    unsafe { ptrace(request, tracee, set as usize, &raw mut buffer as usize) }
}

/// # Safety
/// Where `request` takes `data` as a pointer, it must be valid.
unsafe fn ptrace(request: i64, tracee: Pid, address: usize, data: usize) -> nix::Result<()> {
    let tracee = i64::from(tracee.as_raw());
    // SAFETY: The caller has promised it.
    let result = unsafe { libc::syscall(libc::SYS_ptrace, request, tracee, address, data) };
    Errno::result(result).map(drop)
}
