//! Whether a person is looking at this server's requests, so that a call may wait for them.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::tasks::lock;

/// A watcher looks several times a second.
const GLANCE: Duration = Duration::from_secs(2);

#[derive(Debug, Default)]
pub struct Watchers {
    last_look: Mutex<Option<Instant>>,
}

impl Watchers {
    pub fn note_look(&self) {
        *lock(&self.last_look) = Some(Instant::now());
    }

    pub fn are_present(&self) -> bool {
        lock(&self.last_look).is_some_and(|time| time.elapsed() < GLANCE)
    }
}
