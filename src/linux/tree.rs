//! Finds, measures, signals and reaps a tree of processes.

use std::collections::HashSet;
use std::ffi::CStr;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};
use std::{fs, io};

use nix::poll::PollFlags;
use nix::sys::prctl;
use nix::sys::signal::{SigHandler, SigSet, Signal, kill, killpg, signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{Pid, getpgid, getpgrp, setsid};

use super::descriptors::wait_for;

const STOP_SIGNALS: [Signal; 4] =
    [Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP, Signal::SIGQUIT];
/// A process that forked just as it was killed leaves a child that only a further round finds.
const KILL_ROUND: Duration = Duration::from_millis(10);

/// Makes this process adopt every orphan beneath it, so that it has a child for as long as it has
/// any descendant.
///
/// It reaps every child, so it cannot share a process with `tokio::process`.
pub struct Reaper {
    signals: SignalFd,
    grace: Duration,
    kill_at: Option<Instant>,
    dismissed: bool,
    /// How the main child ended.
    pub status: Option<ExitStatus>,
    pub childless: bool,
}

impl Reaper {
    /// `name` is what `ps` shows. `grace` is the time between TERM and KILL.
    pub fn new(name: &CStr, grace: Duration) -> io::Result<Self> {
        prctl::set_name(name)?;
        let watched: SigSet = STOP_SIGNALS.into_iter().chain([Signal::SIGCHLD]).collect();
        watched.thread_block()?;
        // An ignored signal stays ignored across exec: for SIGCHLD no status could be had, and
        // commands would be deaf.
        for inherited in &watched {
            // SAFETY: The default action runs no code of ours.
            unsafe { signal(inherited, SigHandler::SigDfl) }?;
        }
        prctl::set_child_subreaper(true)?;
        let signals =
            SignalFd::with_flags(&watched, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
        Ok(Self { signals, grace, kill_at: None, dismissed: false, status: None, childless: false })
    }

    /// Reaps what has ended, and starts or continues a stop. Call it when `self` is readable or
    /// `deadline` has passed.
    pub fn advance(&mut self, main: Pid) {
        self.take_signals();
        if self.dismissed {
            self.stop();
        }
        self.reap(Some(main));
        if self.deadline().is_some_and(|due| due <= Instant::now()) {
            signal_descendants(Pid::this(), Signal::SIGKILL);
            self.kill_at = Some(Instant::now() + KILL_ROUND);
        }
    }

    pub fn take_signals(&mut self) {
        while let Ok(Some(signal)) = self.signals.read_signal() {
            self.dismissed |= signal.ssi_signo != Signal::SIGCHLD as u32;
        }
    }

    /// Whether a signal has asked this process to end.
    pub fn is_dismissed(&self) -> bool {
        self.dismissed
    }

    /// For a new main child, once the last one and its descendants are gone.
    pub fn rearm(&mut self) {
        self.status = None;
        self.childless = false;
        self.kill_at = None;
    }

    pub fn is_stopping(&self) -> bool {
        self.kill_at.is_some()
    }

    /// Reaps what has ended, and kills every child that is not `spared`. Those that have gone
    /// leave the list.
    pub fn kill_all_but(&mut self, spared: &mut Vec<Pid>) {
        self.rearm();
        self.reap(None);
        let children = Family::read().children(Pid::this());
        spared.retain(|pid| children.contains(pid));
        for stray in children.into_iter().filter(|pid| !spared.contains(pid)) {
            signal_descendants(stray, Signal::SIGKILL);
            let _ = kill(stray, Signal::SIGKILL);
        }
    }

    /// Asks every descendant to end, and kills those left after the grace.
    pub fn stop(&mut self) {
        if self.kill_at.is_none() {
            self.kill_at = Some(Instant::now() + self.grace);
            signal_descendants(Pid::this(), Signal::SIGTERM);
        }
    }

    /// Kills every descendant with no grace. They are suspended first, so that none can fork on.
    pub fn kill(&mut self) {
        let family = Family::read();
        let mut pending = family.children(Pid::this());
        let mut groups = HashSet::from([getpgrp()]);
        while let Some(pid) = pending.pop() {
            // A whole group in one call, since a runaway leaves this process little time.
            if let Ok(group) = getpgid(Some(pid))
                && groups.insert(group)
            {
                let _ = killpg(group, Signal::SIGSTOP);
            }
            pending.extend(family.children(pid));
        }
        self.kill_at = Some(Instant::now());
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.kill_at.filter(|_| !self.childless)
    }

    /// Waits for `main` to end or a stop to be asked for, then sweeps until nothing is left.
    pub fn outlive(mut self, main: Pid) -> ExitStatus {
        loop {
            self.advance(main);
            if self.childless {
                return self.status.unwrap_or_default();
            }
            if self.status.is_some() {
                self.stop();
            }
            wait_for([Some((self.as_fd(), PollFlags::POLLIN))], self.deadline());
        }
    }

    fn reap(&mut self, main: Option<Pid>) {
        while !self.childless {
            let mut status = 0;
            // SAFETY: `status` outlives the call. nix's wrapper would lose a death by a real-time
            // signal.
            match unsafe { libc::waitpid(-1, &raw mut status, libc::WNOHANG | libc::__WALL) } {
                0 => break,
                ..0 => self.childless = true,
                pid if Some(Pid::from_raw(pid)) == main => {
                    self.status.get_or_insert(ExitStatus::from_raw(status));
                }
                _ => {}
            }
        }
    }
}

impl AsFd for Reaper {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.signals.as_fd()
    }
}

/// Readies a [`Reaper`]'s child for exec: a session of its own and no blocked signal. Makes only
/// system calls.
pub fn start_session() -> io::Result<()> {
    setsid()?;
    Ok(SigSet::empty().thread_set_mask()?)
}

pub fn signal_name(number: i32) -> String {
    Signal::try_from(number)
        .map_or_else(|_| format!("SIG{number}"), |signal| signal.as_str().to_owned())
}

pub fn signal_descendants(root: Pid, signal: Signal) {
    for pid in descendants(root) {
        let _ = kill(pid, signal);
    }
}

/// The command lines of this process's living descendants, each cut to `length` characters.
pub fn command_lines(length: usize) -> impl Iterator<Item = String> {
    descendants(Pid::this()).into_iter().filter_map(move |pid| {
        let words = fs::read(format!("/proc/{pid}/cmdline")).ok()?;
        let line: String = String::from_utf8_lossy(&words)
            .replace('\0', " ")
            .trim()
            .chars()
            .take(length)
            .collect();
        // A zombie has none.
        (!line.is_empty()).then_some(line)
    })
}

/// Proportional set size of a process and its descendants, in bytes.
pub fn tree_memory(pid: u32) -> u64 {
    let root = Pid::from_raw(pid.cast_signed());
    descendants(root).into_iter().chain([root]).filter_map(memory).sum()
}

/// Proportional set size of this process alone, in bytes.
pub fn own_memory() -> u64 {
    memory(Pid::this()).unwrap_or(0)
}

fn memory(pid: Pid) -> Option<u64> {
    let rollup = fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).ok()?;
    let kibibytes =
        rollup.lines().find_map(|line| line.strip_prefix("Pss:"))?.split_whitespace().next()?;
    Some(kibibytes.parse::<u64>().ok()? * 1024)
}

/// Parents come before their children.
pub(super) fn descendants(root: Pid) -> Vec<Pid> {
    let family = Family::read();
    let mut found = vec![root];
    let mut next = 0;
    while let Some(&parent) = found.get(next) {
        found.extend(family.children(parent));
        next += 1;
    }
    found.split_off(1)
}

/// Listing a process's children is a kernel option. Without it every process has to be read.
enum Family {
    Listed,
    Scanned(Vec<(Pid, Pid)>),
}

impl Family {
    fn read() -> Self {
        let is_listed = fs::exists("/proc/thread-self/children").unwrap_or(false);
        if is_listed { Self::Listed } else { Self::Scanned(parents()) }
    }

    fn children(&self, parent: Pid) -> Vec<Pid> {
        if let Self::Scanned(pairs) = self {
            return pairs.iter().filter(|pair| pair.1 == parent).map(|pair| pair.0).collect();
        }
        let tasks = fs::read_dir(format!("/proc/{parent}/task")).into_iter().flatten().flatten();
        let list = |task: fs::DirEntry| fs::read_to_string(task.path().join("children")).ok();
        let lists: String = tasks.filter_map(list).collect();
        lists.split_whitespace().filter_map(parse_pid).collect()
    }
}

/// Every process, with its parent.
fn parents() -> Vec<(Pid, Pid)> {
    let pair = |entry: fs::DirEntry| {
        let pid = parse_pid(entry.file_name().to_str()?)?;
        let status = fs::read(entry.path().join("stat")).ok()?;
        Some((
            pid,
            parse_pid(
                String::from_utf8_lossy(&status).rsplit_once(')')?.1.split_whitespace().nth(1)?,
            )?,
        ))
    };
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(pair).collect()
}

fn parse_pid(text: &str) -> Option<Pid> {
    text.parse().ok().map(Pid::from_raw)
}
