//! What the two ways of stopping a call have in common.

use std::sync::Arc;
use std::time::Instant;
use std::{fmt, io};

use nix::errno::Errno;
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Way {
    /// Debuggers and sanitizers work, but in a process that has no escort, a signal can make a
    /// call fail with `EINTR` in the moment before it is taken.
    Listener,
    /// No call is interrupted and it works under another listener, but nothing else can trace.
    Tracer,
}

impl fmt::Display for Way {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Listener => "listener",
            Self::Tracer => "tracer",
        })
    }
}

/// A system call that waits for an answer.
pub(super) struct Stop {
    /// Tells it from every other stop of its gate.
    pub id: u64,
    /// The OS thread that made it.
    pub caller: Pid,
    pub number: i64,
    pub arguments: [u64; 6],
}

pub(super) enum Event {
    Stopped(Stop),
    /// The bell rang, the time is up, or something happened that needs no answer.
    Woken,
    /// No process is left.
    Ended,
}

/// Ends the present or the next wait of a [`Stopper`], from any OS thread.
pub(super) type Bell = Arc<dyn Fn() + Send + Sync>;

/// Used only on the OS thread that made it.
pub(super) trait Stopper {
    fn next(&mut self, until: Option<Instant>) -> io::Result<Event>;

    /// Lets the call go on, or makes it fail. The caller may have been killed meanwhile.
    fn answer(&mut self, stop: &Stop, answer: Result<(), Errno>) -> io::Result<()>;

    /// Has the call return `value` without being made.
    fn complete(&mut self, stop: &Stop, value: u64) -> io::Result<()>;

    fn is_waiting(&self, stop: &Stop) -> bool;

    fn bell(&self) -> Bell;
}
