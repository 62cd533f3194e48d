//! Turns any amount of output into a bounded rate of batches, in flat memory.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// This much passes at once and whole. After it, a batch holds the newest this much.
const WINDOW: usize = 128 << 10;
const INTERVAL: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Coalescer {
    head: Vec<u8>,
    head_total: usize,
    newest: VecDeque<u8>,
    skipped: usize,
    next_batch: Option<Instant>,
}

pub struct Batch {
    /// Bytes left out just before these.
    pub skipped: usize,
    pub bytes: Vec<u8>,
}

impl Coalescer {
    pub fn push(&mut self, bytes: &[u8]) {
        let (head, rest) = bytes.split_at(bytes.len().min(WINDOW - self.head_total));
        self.head.extend_from_slice(head);
        self.head_total += head.len();
        self.newest.extend(rest);
        let excess = self.newest.len().saturating_sub(WINDOW);
        self.newest.drain(..excess);
        self.skipped += excess;
    }

    /// When `take` next has something, if anything is held.
    pub fn due(&self) -> Option<Instant> {
        let held = !self.head.is_empty() || !self.newest.is_empty();
        held.then(|| self.next_batch.unwrap_or_else(Instant::now))
    }

    /// `at_once` ignores the interval, for the end of the output.
    pub fn take(&mut self, now: Instant, at_once: bool) -> Option<Batch> {
        if !self.head.is_empty() {
            return Some(Batch { skipped: 0, bytes: std::mem::take(&mut self.head) });
        }
        if self.newest.is_empty() || (!at_once && self.next_batch.is_some_and(|due| now < due)) {
            return None;
        }
        self.next_batch = Some(now + INTERVAL);
        if self.skipped > 0 {
            // A gap ends between characters.
            let partial =
                self.newest.iter().take(3).take_while(|&&byte| byte & 0xc0 == 0x80).count();
            self.newest.drain(..partial);
            self.skipped += partial;
        }
        Some(Batch {
            skipped: std::mem::take(&mut self.skipped),
            bytes: std::mem::take(&mut self.newest).into(),
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 128, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn every_byte_is_delivered_in_place_or_counted_in_a_gap(
            steps in prop::collection::vec((prop_oneof![0..64_usize, 0..2 * WINDOW], 0..80_u64, any::<bool>()), 0..12),
        ) {
            let text = (0..997).map(|number| format!("{number}é語")).collect::<String>().repeat(400).into_bytes();
            let (mut coalescer, mut now, mut written) = (Coalescer::default(), Instant::now(), 0);
            let mut paced = Vec::new();
            for (length, pause, worker_ready) in steps {
                coalescer.push(&text[written..written + length]);
                written += length;
                now += Duration::from_millis(pause);
                prop_assert!(coalescer.head.len() + coalescer.newest.len() <= 2 * WINDOW);
                while worker_ready && let Some(batch) = coalescer.take(now, false) {
                    paced.push((Some(now), batch));
                }
            }
            paced.extend(std::iter::from_fn(|| coalescer.take(now, true)).map(|batch| (None, batch)));

            let (mut position, mut previous) = (0, None);
            for (time, Batch { skipped, bytes }) in paced {
                prop_assert!(skipped == 0 || (position >= WINDOW && bytes.len() >= WINDOW - 3));
                prop_assert!(skipped == 0 || bytes[0] & 0xc0 != 0x80);
                if let Some(time) = time.filter(|_| position >= WINDOW) {
                    prop_assert!(previous.replace(time).is_none_or(|previous| time - previous >= INTERVAL));
                }
                position += skipped;
                prop_assert!(bytes.len() <= WINDOW && text[position..].starts_with(&bytes));
                position += bytes.len();
            }
            prop_assert_eq!((position, coalescer.due()), (written, None));
        }
    }
}
