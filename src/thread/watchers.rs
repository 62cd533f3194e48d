//! Whether a person is looking at this server's requests, so that a call may wait for them.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::tasks::lock;

/// A watcher looks several times a second.
const GLANCE: Duration = Duration::from_secs(2);

#[derive(Debug, Default)]
pub struct Watchers {
    last_look: Mutex<Option<Instant>>,
    last_poll: Mutex<Option<Instant>>,
}

impl Watchers {
    pub fn note_look(&self) {
        *lock(&self.last_look) = Some(Instant::now());
    }

    /// A console stays open for days, so it must not hold up what a client can answer.
    pub fn note_open_console(&self) {
        *lock(&self.last_poll) = Some(Instant::now());
    }

    /// Whether someone wants to answer every request.
    pub fn are_present(&self) -> bool {
        is_recent(&self.last_look)
    }

    pub fn would_see_a_request(&self) -> bool {
        self.are_present() || is_recent(&self.last_poll)
    }
}

fn is_recent(time: &Mutex<Option<Instant>>) -> bool {
    lock(time).is_some_and(|time| time.elapsed() < GLANCE)
}
