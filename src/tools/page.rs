//! How much of an output fits in one reply.

use memchr::{memchr_iter, memrchr};

use super::budget::size;

/// A page always holds this much, so that reading gets on.
const LEAST_BYTES: usize = 256;

#[derive(Clone, Copy, Debug)]
pub struct Page {
    /// As JSON.
    pub bytes: usize,
    pub lines: Option<usize>,
}

impl Page {
    pub fn less(self, bytes: usize, lines: usize) -> Self {
        Self {
            bytes: self.bytes.saturating_sub(bytes),
            lines: self.lines.map(|all| all.saturating_sub(lines)),
        }
    }

    pub fn divided(self, parts: usize) -> Self {
        Self { bytes: self.bytes / parts, lines: self.lines.map(|lines| lines / parts) }
    }

    /// How many of the first bytes fit, once `show` has made text of them.
    pub fn holds(self, output: &[u8], show: impl Fn(&[u8]) -> String) -> usize {
        let room = self.bytes.max(LEAST_BYTES);
        let last_break = |lines: usize| memchr_iter(b'\n', output).nth(lines.saturating_sub(1));
        let mut length = self.lines.and_then(last_break).map_or(output.len(), |index| index + 1);
        loop {
            let needed = size(&show(&output[..length]));
            if needed <= room || length == 0 {
                return length;
            }
            length = break_before(output, length * room / needed);
        }
    }
}

/// The end of a line if one is near, or else of a character.
fn break_before(output: &[u8], limit: usize) -> usize {
    let line_end = memrchr(b'\n', &output[..limit]).filter(|index| *index > limit / 2);
    let starts_character = |index: &usize| output[*index] & 0xc0 != 0x80;
    let character_end = (limit.saturating_sub(3)..=limit).rfind(starts_character);
    line_end.map(|index| index + 1).or(character_end).unwrap_or(limit)
}
