//! A file's grams as a few bits each. A signature may claim a gram that the file lacks, but never
//! denies one that it has.

use super::grams::{GRAM_BITS, Gram, Window, letter_of_byte, with_ascii_letters};

/// With these, a signature denies nearly four in five of the grams that are not there.
const BITS_PER_GRAM: usize = 4;

/// Keeps its tables from one signature to the next.
pub struct Signer {
    is_seen: Vec<bool>,
    seen: Vec<Gram>,
}

impl Signer {
    pub fn new() -> Self {
        Self { is_seen: vec![false; 1 << GRAM_BITS], seen: Vec::new() }
    }

    /// A signature is never empty.
    pub fn sign(&mut self, text: &[u8]) -> Vec<u8> {
        let text = with_ascii_letters(text);
        let mut window = Window::default();
        for gram in text.iter().filter_map(|&byte| window.push(letter_of_byte(byte))) {
            if !std::mem::replace(&mut self.is_seen[gram as usize], true) {
                self.seen.push(gram);
            }
        }
        // Encoded data has a new gram at nearly every byte.
        let most_bytes = 256 + text.len() / 32;
        let mut signature = vec![0; most_bytes.min(1 + self.seen.len() * BITS_PER_GRAM / 8)];
        for gram in self.seen.drain(..) {
            self.is_seen[gram as usize] = false;
            let (byte, bit) = place(&signature, gram);
            signature[byte] |= bit;
        }
        signature
    }
}

pub fn may_have(signature: &[u8], gram: Gram) -> bool {
    let (byte, bit) = place(signature, gram);
    signature[byte] & bit != 0
}

fn place(signature: &[u8], gram: Gram) -> (usize, u8) {
    let index = (gram as usize * signature.len() * 8) >> GRAM_BITS;
    (index / 8, 1 << (index % 8))
}
