//! Traces those processes behind a listener in which a signal could make a stopped call fail.
//!
//! That takes a handler without `SA_RESTART`. A process is escorted from when it sets one, and so
//! are its forks, until `exec` drops the handler. A process can have only one tracer, so the escort
//! leaves them all as soon as any of them wants to trace.

use std::collections::HashSet;
use std::sync::{Arc, mpsc};
use std::{fs, io, thread};

use nix::errno::Errno;
use nix::unistd::{Pid, getpid, gettid};

use super::alarm::Alarm;
use super::caller::Caller;
use super::ptrace::{detach, leave_stopped, resume, seize};
use super::restart::restart_if_interrupted;
use super::stop::Stop;

/// Those that come in the course of ordinary work. The ones that ask a program to end are left out:
/// Python and most test frameworks handle them, and some of those act differently when traced.
pub(super) const SIGNALS: &[i32] = &[
    libc::SIGALRM,
    libc::SIGVTALRM,
    libc::SIGPROF,
    libc::SIGCHLD,
    libc::SIGIO,
    libc::SIGUSR1,
    libc::SIGUSR2,
    // `SIGRTMIN` in glibc and in musl.
    34,
    35,
];

pub(super) const ATTACHING_REQUESTS: &[i32] =
    &[libc::PTRACE_TRACEME as i32, libc::PTRACE_ATTACH as i32, libc::PTRACE_SEIZE as i32];

/// A child of `vfork` is not followed, because it does little but `exec`.
const OPTIONS: i32 =
    libc::PTRACE_O_TRACECLONE | libc::PTRACE_O_TRACEFORK | libc::PTRACE_O_TRACEEXEC;

pub(super) struct Escort {
    runner: Pid,
    shift: Option<Shift>,
}

impl Escort {
    pub fn new(runner: Pid) -> Self {
        Self { runner, shift: None }
    }

    pub fn is_concerned(stop: &Stop) -> bool {
        matches!(stop.number, libc::SYS_rt_sigaction | libc::SYS_ptrace)
    }

    /// The call may go on afterwards, whether or not this has worked.
    pub fn prepare_for(&mut self, stop: &Stop) {
        if stop.number == libc::SYS_ptrace {
            self.shift = None;
        } else if stop.caller != self.runner && sets_interrupting_handler(stop) {
            self.shift = self.shift.take().or_else(|| Shift::start().ok());
            if let Some(shift) = &self.shift {
                shift.take_on(stop.caller);
            }
        }
    }
}

fn sets_interrupting_handler(stop: &Stop) -> bool {
    let mut action = [[0; 8]; 2];
    let read = Caller(stop.caller).read(stop.arguments[1], action.as_flattened_mut());
    let [handler, flags] = action.map(u64::from_ne_bytes);
    read.is_ok() && handler > libc::SIG_IGN as u64 && flags & libc::SA_RESTART as u64 == 0
}

/// An OS thread that traces. When it ends the kernel detaches all its tracees, even those that
/// could not be stopped for it, such as one that waits at the gate.
struct Shift {
    /// `None` ends it.
    orders: mpsc::Sender<Option<Order>>,
    alarm: Arc<Alarm>,
    thread: Pid,
}

struct Order {
    caller: Pid,
    /// Dropped when the order has been carried out.
    _pending: mpsc::Sender<()>,
}

impl Shift {
    fn start() -> io::Result<Self> {
        let (orders, inbox) = mpsc::channel();
        let (report, started) = mpsc::channel();
        thread::Builder::new().name("gate-escort".into()).spawn(move || {
            if let Ok(alarm) = Alarm::new().map(Arc::new) {
                let _ = report.send((Arc::clone(&alarm), gettid()));
                work(&alarm, &inbox);
            }
        })?;
        let (alarm, thread) = started.recv().map_err(io::Error::other)?;
        Ok(Self { orders, alarm, thread })
    }

    fn take_on(&self, caller: Pid) {
        let (_pending, done) = mpsc::channel();
        self.send(Some(Order { caller, _pending }));
        let _ = done.recv();
    }

    fn send(&self, order: Option<Order>) {
        let _ = self.orders.send(order);
        self.alarm.ring();
    }

    fn is_alive(&self) -> bool {
        // SAFETY: It takes no pointer, and signal 0 is not sent.
        unsafe { libc::syscall(libc::SYS_tgkill, getpid().as_raw(), self.thread.as_raw(), 0) == 0 }
    }
}

impl Drop for Shift {
    /// A `join` would return before the kernel has detached the tracees.
    fn drop(&mut self) {
        self.send(None);
        while self.is_alive() {
            thread::sleep(std::time::Duration::from_micros(50));
        }
    }
}

fn work(alarm: &Alarm, inbox: &mpsc::Receiver<Option<Order>>) {
    loop {
        let order = match alarm.wait_for_tracee(None) {
            Ok((tracee, status)) => {
                pass_on(tracee, status);
                continue;
            }
            Err(Errno::EINTR) => match inbox.try_recv() {
                Ok(order) => order,
                Err(_) => continue,
            },
            Err(Errno::ECHILD) => inbox.recv().ok().flatten(),
            Err(_) => None,
        };
        let Some(order) = order else { return };
        seize_process(order.caller);
    }
}

/// Does nothing if the caller has a tracer already, be it this one or a debugger.
fn seize_process(caller: Pid) {
    if seize(caller, OPTIONS).is_err() {
        return;
    }
    // Until an OS thread is seized, it can start others unseen.
    let mut tried = HashSet::from([caller]);
    loop {
        let mut has_seized = false;
        for thread in threads_beside(caller) {
            if tried.insert(thread) {
                has_seized |= seize(thread, OPTIONS).is_ok();
            }
        }
        if !has_seized {
            return;
        }
    }
}

fn threads_beside(thread: Pid) -> impl Iterator<Item = Pid> {
    let entries = fs::read_dir(format!("/proc/{thread}/task")).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).map(Pid::from_raw)
}

fn pass_on(tracee: Pid, status: i32) {
    if !libc::WIFSTOPPED(status) {
        return;
    }
    let signal = libc::WSTOPSIG(status);
    match status >> 16 {
        0 => {
            // It fails only if the tracee has been killed.
            let _ = restart_if_interrupted(tracee);
            resume(tracee, signal);
        }
        libc::PTRACE_EVENT_EXEC => detach(tracee),
        libc::PTRACE_EVENT_STOP if signal != libc::SIGTRAP => leave_stopped(tracee),
        _ => resume(tracee, 0),
    }
}
