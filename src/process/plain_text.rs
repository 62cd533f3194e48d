//! Turns what a command writes into plain text: escapes go, and of a line that is redrawn only the
//! last version stays. An escape may be split between reads.

use memchr::memchr3;

use super::screen::{OutputScreen, Revision};

const BELL: u8 = 0x07;
const BACKSPACE: u8 = 0x08;
const ESCAPE: u8 = 0x1b;

#[derive(Default)]
pub struct PlainText {
    screen: OutputScreen,
    state: State,
    /// A pipe's other control characters, and its CRs, may be data, so they stay.
    is_terminal: bool,
    /// Whether the last thing written set a colour.
    is_after_colour: bool,
}

#[derive(Clone, Copy, Default)]
enum State {
    #[default]
    Text,
    AfterReturn,
    AfterEscape,
    /// An escape such as `ESC ( B`, before its last byte.
    Short,
    /// After `ESC [`. Only the first number matters to us.
    Control {
        number: usize,
        is_read: bool,
    },
    /// A window's title or a link's address.
    Hidden,
}

impl PlainText {
    pub fn new(is_terminal: bool) -> Self {
        Self { is_terminal, ..Self::default() }
    }

    pub fn strip(&mut self, mut bytes: &[u8]) -> Revision<'_> {
        self.screen.begin();
        while let Some(&byte) = bytes.first() {
            let length =
                if matches!(self.state, State::Text) { self.text_length(bytes) } else { 0 };
            if length > 0 {
                self.is_after_colour = false;
                self.screen.write(&bytes[..length]);
            } else {
                self.state = self.step(byte);
            }
            bytes = &bytes[length.max(1)..];
        }
        self.screen.revision()
    }

    /// How many lines have gone only because they looked like progress.
    pub fn guesses(&self) -> u64 {
        self.screen.guesses
    }

    /// How many of the first bytes are only text.
    fn text_length(&self, bytes: &[u8]) -> usize {
        let end = if self.is_terminal {
            bytes.iter().position(|byte| byte.is_ascii_control() && !b"\t\n".contains(byte))
        } else if self.screen.is_in_doubt() {
            bytes.iter().position(|byte| [ESCAPE, b'\r', BACKSPACE, b'\n'].contains(byte))
        } else {
            memchr3(ESCAPE, b'\r', BACKSPACE, bytes)
        };
        end.unwrap_or(bytes.len())
    }

    fn step(&mut self, byte: u8) -> State {
        match (self.state, byte) {
            (_, ESCAPE) => State::AfterEscape,
            (_, b'\n') if self.screen.is_in_doubt() => {
                self.screen.settle_line();
                self.screen.write(b"\n");
                State::Text
            }
            (State::AfterReturn, b'\n') if !self.is_terminal => {
                self.screen.end_line_with_return();
                State::Text
            }
            (State::AfterEscape, b'[') => State::Control { number: 0, is_read: false },
            (State::AfterEscape, b']' | b'P' | b'X' | b'^' | b'_') => State::Hidden,
            (State::AfterEscape | State::Short, 0x20..=0x2f) => State::Short,
            (State::AfterEscape, b'c') => {
                self.screen.start_afresh();
                State::Text
            }
            (State::AfterEscape | State::Short, 0x30..=0x7e) | (State::Hidden, BELL) => State::Text,
            (State::Control { number, is_read: false }, b'0'..=b'9') => {
                let number = number.saturating_mul(10).saturating_add(usize::from(byte - b'0'));
                State::Control { number, is_read: false }
            }
            (State::Control { number, .. }, 0x20..=0x3f) => {
                State::Control { number, is_read: true }
            }
            (State::Control { number, .. }, 0x40..=0x7e) => {
                self.obey(byte, number);
                State::Text
            }
            // An escape that is never ended hides no more than its line.
            (State::Hidden, _) if byte != b'\n' => State::Hidden,
            (_, b'\r') => {
                self.is_after_colour = false;
                if self.is_terminal {
                    self.screen.go_to_column(0);
                } else {
                    self.screen.doubtful_return();
                }
                State::AfterReturn
            }
            (_, BACKSPACE) => {
                self.screen.obey_return();
                self.screen.move_by(-1);
                State::Text
            }
            _ => {
                if self.text_length(&[byte]) > 0 {
                    self.screen.write(&[byte]);
                }
                State::Text
            }
        }
    }

    fn obey(&mut self, command: u8, number: usize) {
        let screen = &mut self.screen;
        let count = number.clamp(1, u16::MAX.into());
        let is_after_colour = std::mem::replace(&mut self.is_after_colour, command == b'm');
        // grep and gcc follow each colour with an erasure, which is not meant for any text.
        if is_after_colour && (command, number) == (b'K', 0) && screen.is_in_doubt() {
            return;
        }
        if matches!((command, number), (b'A'..=b'G' | b'K', _) | (b'J', 0)) {
            screen.obey_return();
        }
        match (command, number) {
            (b'A' | b'F', _) => screen.move_up(count),
            (b'B' | b'E', _) => screen.move_down(count),
            (b'C', _) => screen.move_by(count.cast_signed()),
            (b'D', _) => screen.move_by(-count.cast_signed()),
            (b'G', _) => screen.go_to_column(count - 1),
            (b'K', 0) => screen.erase_rest_of_line(),
            (b'K', _) => screen.erase_line(),
            (b'J', 0) => screen.erase_below(),
            // What a watcher clears from a screen may be an error that nobody has read yet.
            (b'J' | b'H' | b'f', _) => screen.start_afresh(),
            _ => {}
        }
        if matches!(command, b'E' | b'F') {
            screen.go_to_column(0);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const PIECES: [&str; 18] = [
        "a",
        "語",
        "\n",
        "\r",
        "\r\n",
        "\x08",
        "\t",
        "\x1b",
        "\x1b[31m",
        "\x1b[2K",
        "\x1b[K",
        "\x1b[2A",
        "\x1b[B",
        "\x1b[3G",
        "\x1b[J",
        "\x1b[H",
        "\x1b]0;t\x07",
        "\x1b[9C",
    ];

    fn shown(written: &[u8], step: usize, is_terminal: bool) -> Vec<u8> {
        let mut plain_text = PlainText::new(is_terminal);
        let mut text = Vec::new();
        for piece in written.chunks(step) {
            let Revision { retracted, bytes } = plain_text.strip(piece);
            text.truncate(text.len() - retracted);
            text.extend(bytes);
        }
        text
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn where_a_read_ends_changes_nothing(
            pieces in prop::collection::vec(prop::sample::select(&PIECES[..]), 0..60),
            step in 1..9_usize,
            is_terminal: bool,
        ) {
            let written = pieces.concat().into_bytes();
            let text = shown(&written, step, is_terminal);
            prop_assert!(!text.contains(&ESCAPE) && str::from_utf8(&text).is_ok());
            prop_assert_eq!(text, shown(&written, usize::MAX, is_terminal));
        }

        #[test]
        fn a_pipe_without_redraws_is_unchanged(
            text in "([a\\x00\\x07\té\n]|\r\n|b,1\ra){0,40}",
            copies in 1..900_usize,
            step in 1..5000_usize,
        ) {
            let written = text.repeat(copies).into_bytes();
            prop_assert_eq!(shown(&written, step, false), written);
        }
    }
}
