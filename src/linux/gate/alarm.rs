//! A wait for tracees that a deadline or another OS thread can end.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::signal::{
    SaFlags, SigAction, SigEvent, SigHandler, SigSet, SigevNotify, Signal, sigaction,
};
use nix::sys::timer::{Expiration, Timer, TimerSetTimeFlags};
use nix::time::ClockId;
use nix::unistd::{Pid, gettid};

/// Ignored by default, so that a handler which does nothing changes little for the process.
const ALARM_SIGNAL: Signal = Signal::SIGURG;
/// A signal that comes just before a wait does not end it, so the alarm repeats.
const ALARM_REPEAT: Duration = Duration::from_millis(2);

/// Interrupts `waitpid` on the OS thread that made it. Nothing else can end that wait.
pub(super) struct Alarm {
    timer: Mutex<Timer>,
    has_rung: AtomicBool,
}

// SAFETY: A timer's id belongs to the process, and is a pointer only by its type.
unsafe impl Send for Alarm {}
// SAFETY: As above.
unsafe impl Sync for Alarm {}

impl Alarm {
    pub fn new() -> nix::Result<Self> {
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

    /// Ends the present or the next wait, from any OS thread.
    pub fn ring(&self) {
        self.has_rung.store(true, Ordering::SeqCst);
        let _ = self.set(Some(Instant::now()));
    }

    /// A tracee of this OS thread and its status, or `EINTR` if the alarm came first.
    pub fn wait_for_tracee(&self, until: Option<Instant>) -> nix::Result<(Pid, i32)> {
        self.set(until)?;
        if self.has_rung.swap(false, Ordering::SeqCst) {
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
