//! The last lines of a command's output, which it can still redraw.
//!
//! Unlike a terminal's, a write replaces all the rest of its line. Only text is ever added, so no
//! movement makes an output longer.

use memchr::{memchr, memrchr};

use super::redraw::{is_blank, is_redraw, is_wipe};

/// Older output can no longer be redrawn.
const SCREEN_BYTES: usize = 8 << 10;
/// A program counts the rows that a long line takes. Taking them to be narrow errs towards keeping.
const ROW_CHARACTERS: usize = 80;

#[derive(Default)]
pub struct OutputScreen {
    text: Vec<u8>,
    /// Where the cursor's line starts.
    line: usize,
    /// In characters. `None` is the end of the line, which needs no counting.
    column: Option<usize>,
    /// Where the text starts that a CR parts from the cursor's line, while that may yet redraw it.
    doubted: Option<usize>,
    /// How many lines have gone only because they looked like progress.
    pub guesses: u64,
    /// How much of `text` had been given out at `begin`, and how much of that still stands.
    given: usize,
    standing: usize,
}

/// Take back this many of the last bytes, then add these.
pub struct Revision<'a> {
    pub retracted: usize,
    pub bytes: &'a [u8],
}

impl OutputScreen {
    /// Starts the next revision.
    pub fn begin(&mut self) {
        let excess = self.text.len().saturating_sub(SCREEN_BYTES);
        self.text.drain(..excess);
        self.line = self.line.saturating_sub(excess);
        self.doubted = self.doubted.and_then(|start| start.checked_sub(excess));
        self.given = self.text.len();
        self.standing = self.given;
    }

    pub fn revision(&self) -> Revision<'_> {
        Revision { retracted: self.given - self.standing, bytes: &self.text[self.standing..] }
    }

    /// `text` may have line feeds.
    pub fn write(&mut self, mut text: &[u8]) {
        while !text.is_empty() {
            if self.column.is_none() && self.line_end() == self.text.len() {
                let last_break = memrchr(b'\n', text);
                self.line = last_break.map_or(self.line, |index| self.text.len() + index + 1);
                return self.text.extend_from_slice(text);
            }
            let length = memchr(b'\n', text).unwrap_or(text.len());
            if length == 0 {
                self.next_line();
            } else {
                self.replace(self.cursor(), self.line_end(), &text[..length]);
                self.column = None;
            }
            text = &text[length.max(1)..];
        }
    }

    pub fn is_in_doubt(&self) -> bool {
        self.doubted.is_some()
    }

    /// A CR that may be data. It stays, with the text before it, until what follows shows which.
    pub fn doubtful_return(&mut self) {
        if self.column.is_some() || self.line_end() < self.text.len() {
            return self.go_to_column(0);
        }
        if self.line < self.text.len() {
            self.guess(|earlier, later| is_wipe(earlier, later) || is_redraw(earlier, later));
        }
        self.doubted.get_or_insert(self.line);
        self.text.push(b'\r');
        self.line = self.text.len();
    }

    /// The line is about to end, so all that follows its last CR is known.
    pub fn settle_line(&mut self) {
        self.guess(is_redraw);
    }

    /// The program moves the cursor or erases, so its last CR was a movement too.
    pub fn obey_return(&mut self) {
        if self.line < self.text.len() {
            self.settle(|_, _| true);
            return;
        }
        let Some(start) = self.doubted.take() else { return };
        self.replace(start + self.doubted_text(start).len(), self.line, &[]);
        self.line = start;
        self.column = Some(0);
    }

    fn guess(&mut self, replaces: impl Fn(&[u8], &[u8]) -> bool) {
        self.guesses += u64::from(self.settle(replaces));
    }

    /// Returns whether any text has gone.
    fn settle(&mut self, replaces: impl Fn(&[u8], &[u8]) -> bool) -> bool {
        let Some(start) = self.doubted.take() else { return false };
        let earlier = self.doubted_text(start);
        let later = &self.text[self.line..];
        let has_text = !is_blank(earlier);
        if later.is_empty() || has_text && !replaces(earlier, later) {
            return false;
        }
        self.replace(start, self.line, &[]);
        self.line = start;
        has_text
    }

    fn doubted_text(&self, start: usize) -> &[u8] {
        let text = &self.text[start..self.line];
        &text[..memchr(b'\r', text).unwrap_or(text.len())]
    }

    pub fn end_line_with_return(&mut self) {
        if self.line_end() == self.text.len() {
            self.text.push(b'\r');
        }
        self.next_line();
    }

    /// Goes on below all that is there.
    pub fn start_afresh(&mut self) {
        self.settle_line();
        if self.text.last().is_some_and(|byte| *byte != b'\n') {
            self.text.push(b'\n');
        }
        self.line = self.text.len();
        self.column = None;
    }

    pub fn go_to_column(&mut self, column: usize) {
        self.column = Some(column);
    }

    pub fn move_by(&mut self, columns: isize) {
        self.column = Some(self.column().saturating_add_signed(columns));
    }

    pub fn move_up(&mut self, mut rows: usize) {
        self.column = Some(self.column());
        while rows > 0 && self.line > 0 {
            let end = self.line - 1;
            self.line = memrchr(b'\n', &self.text[..end]).map_or(0, |index| index + 1);
            let width = character_starts(&self.text[self.line..end]).count();
            rows = rows.saturating_sub(width.div_ceil(ROW_CHARACTERS).max(1));
        }
    }

    pub fn move_down(&mut self, mut rows: usize) {
        self.column = Some(self.column());
        while rows > 0 && self.line_end() < self.text.len() {
            self.line = self.line_end() + 1;
            rows -= 1;
        }
    }

    pub fn erase_rest_of_line(&mut self) {
        self.replace(self.cursor(), self.line_end(), &[]);
    }

    pub fn erase_line(&mut self) {
        self.replace(self.line, self.line_end(), &[]);
    }

    pub fn erase_below(&mut self) {
        self.replace(self.cursor(), self.text.len(), &[]);
    }

    fn next_line(&mut self) {
        let end = self.line_end();
        if end == self.text.len() {
            self.text.push(b'\n');
        }
        self.line = end + 1;
        self.column = (self.line < self.text.len()).then_some(0);
    }

    fn replace(&mut self, start: usize, end: usize, text: &[u8]) {
        if start < end || !text.is_empty() {
            self.text.splice(start..end, text.iter().copied());
            self.standing = self.standing.min(start);
        }
    }

    fn line_end(&self) -> usize {
        memchr(b'\n', &self.text[self.line..]).map_or(self.text.len(), |index| self.line + index)
    }

    fn line_text(&self) -> &[u8] {
        &self.text[self.line..self.line_end()]
    }

    fn column(&self) -> usize {
        self.column.unwrap_or_else(|| character_starts(self.line_text()).count())
    }

    fn cursor(&self) -> usize {
        let line = self.line_text();
        let offset = self.column.and_then(|column| character_starts(line).nth(column));
        self.line + offset.unwrap_or(line.len())
    }
}

fn character_starts(line: &[u8]) -> impl Iterator<Item = usize> {
    (0..line.len()).filter(|index| line[*index] & 0xc0 != 0x80)
}
