//! Turns what a program writes to a terminal into plain text, even when an escape is split between
//! reads.

use std::cell::RefCell;
use std::io::{self, Write};
use std::rc::Rc;

pub struct PlainText {
    stripper: strip_ansi_escapes::Writer<Collector>,
    text: Rc<RefCell<Vec<u8>>>,
}

/// The stripper gives its writer back only when it is finished, so the two share the buffer.
struct Collector(Rc<RefCell<Vec<u8>>>);

impl Default for PlainText {
    fn default() -> Self {
        let text = Rc::<RefCell<Vec<u8>>>::default();
        Self { stripper: strip_ansi_escapes::Writer::new(Collector(text.clone())), text }
    }
}

impl PlainText {
    pub fn strip(&mut self, bytes: &[u8]) -> Vec<u8> {
        // The stripper drops every control character but the line feed. That suits CR, but tabs are
        // content.
        for piece in bytes.split_inclusive(|&byte| byte == b'\t') {
            // Collecting cannot fail.
            let _ = self.stripper.write_all(piece).and_then(|()| self.stripper.flush());
            self.text.borrow_mut().extend(piece.last().filter(|&&byte| byte == b'\t'));
        }
        self.text.take()
    }
}

impl Write for Collector {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.borrow_mut().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_go_and_text_stays_wherever_a_read_ends() {
        let written = "\x1b[1;31m語\x1b[0m\tb\r\n\x1b]0;title\x07>>> ".as_bytes();
        for cut in 0..written.len() {
            let mut plain_text = PlainText::default();
            let text =
                [plain_text.strip(&written[..cut]), plain_text.strip(&written[cut..])].concat();
            assert_eq!(String::from_utf8_lossy(&text), "語\tb\n>>> ", "cut at {cut}");
        }
    }
}
