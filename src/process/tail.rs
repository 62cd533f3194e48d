//! The end of a command's output: any amount of it, in flat memory.

use std::collections::VecDeque;

/// More than upstream's `bash` shows, so that only upstream decides where a reply's output starts.
pub const TAIL_BYTES: usize = 128 << 10;
const LONGEST_CHARACTER: usize = 4;

#[derive(Clone, Debug, Default)]
pub struct Tail {
    newest: VecDeque<u8>,
    skipped: usize,
    retracted: usize,
}

#[derive(Debug, Default)]
pub struct Output {
    /// How many of the bytes that were taken earlier have since been redrawn.
    pub retracted: usize,
    /// How many bytes were left out just before these.
    pub skipped: usize,
    pub bytes: Vec<u8>,
}

impl Tail {
    /// Adds `bytes`, which follow a gap of `skipped`.
    pub fn push(&mut self, skipped: usize, bytes: &[u8]) {
        if skipped > 0 {
            self.keep(0);
            self.skipped += skipped;
        }
        self.newest.extend(bytes);
        self.keep(TAIL_BYTES);
    }

    /// Takes back the last `count` bytes, some of which may have been skipped or taken already.
    pub fn retract(&mut self, count: usize) {
        let held = count.min(self.newest.len());
        self.newest.truncate(self.newest.len() - held);
        let skipped = (count - held).min(self.skipped);
        self.skipped -= skipped;
        self.retracted += count - held - skipped;
    }

    pub fn has_news(&self) -> bool {
        !self.is_empty() || self.retracted > 0
    }

    /// Adds what was taken from another.
    pub fn follow(&mut self, output: &Output) {
        self.retract(output.retracted);
        self.push(output.skipped, &output.bytes);
    }

    pub fn is_empty(&self) -> bool {
        self.newest.is_empty()
    }

    /// A copy of the last `limit` bytes or fewer, as text.
    pub fn peek(&self, limit: usize) -> String {
        let last = self.newest.range(self.newest.len().saturating_sub(limit)..);
        let bytes: Vec<u8> = last.copied().skip_while(|byte| continues_character(*byte)).collect();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// Empties it, and gives the last `limit` bytes or fewer. A gap ends between characters.
    pub fn take(&mut self, limit: usize) -> Output {
        self.keep(limit);
        if self.skipped > 0 {
            let first = self.newest.iter().take(LONGEST_CHARACTER - 1);
            let partial = first.take_while(|byte| continues_character(**byte)).count();
            self.keep(self.newest.len() - partial);
        }
        let Self { newest, skipped, retracted } = std::mem::take(self);
        Output { retracted, skipped, bytes: newest.into() }
    }

    /// As `take`, but a character whose end has not arrived stays for the next time.
    pub fn take_whole_characters(&mut self, limit: usize) -> Output {
        let mut output = self.take(limit);
        let last_start = output.bytes.len().saturating_sub(LONGEST_CHARACTER - 1);
        let is_unfinished = |start: &usize| {
            let error = str::from_utf8(&output.bytes[*start..]).err();
            error.is_some_and(|error| error.valid_up_to() == 0 && error.error_len().is_none())
        };
        if let Some(start) = (last_start..output.bytes.len()).find(is_unfinished) {
            self.newest = output.bytes.split_off(start).into();
        }
        output
    }

    /// Gives back the end of what was just taken.
    pub fn put_back(&mut self, bytes: Vec<u8>) {
        let later = std::mem::replace(&mut self.newest, bytes.into());
        self.newest.extend(later);
    }

    fn keep(&mut self, limit: usize) {
        let excess = self.newest.len().saturating_sub(limit);
        self.newest.drain(..excess);
        self.skipped += excess;
    }
}

fn continues_character(byte: u8) -> bool {
    byte & 0xc0 == 0x80
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(64))]

        /// Through two tails, as through the runner's and the daemon's.
        #[test]
        fn every_byte_is_read_in_place_as_text_or_counted_in_a_gap(
            steps in prop::collection::vec(
                (prop_oneof![0..64_usize, 0..2 * TAIL_BYTES], any::<bool>(), any::<bool>()),
                0..12,
            ),
            limit in 4..TAIL_BYTES,
        ) {
            let line: String = (0..997).map(|number| format!("{number}é語😀")).collect();
            let text = line.repeat(300).into_bytes();
            let mut far = Tail::default();
            let mut near = Tail::default();
            let mut written = 0;
            let mut position = 0;
            for (length, relays, reads) in steps.into_iter().chain([(0, true, true)]) {
                far.push(0, &text[written..written + length]);
                written += length;
                if relays {
                    let relayed = far.take(TAIL_BYTES);
                    near.push(relayed.skipped, &relayed.bytes);
                }
                prop_assert!(far.newest.len().max(near.newest.len()) <= TAIL_BYTES);
                if reads {
                    let Output { skipped, bytes, .. } = near.take_whole_characters(limit);
                    position += skipped;
                    prop_assert!(bytes.len() <= limit && text[position..].starts_with(&bytes));
                    prop_assert!(str::from_utf8(&bytes).is_ok());
                    position += bytes.len();
                }
            }
            prop_assert_eq!(position + near.take(limit).bytes.len(), written);
        }
    }
}
