//! Cuts text into grams: runs of four letters, digits or underscores, whatever their case.
//!
//! If one text holds another, it has all the other's grams. Grams of three would take as much
//! room, and leave ten times the text to search, because a large file has most of them.

const LENGTH: u32 = 4;
const LETTER_BITS: u32 = 6;
/// A gram is kept as a hash of this many bits.
pub const GRAM_BITS: u32 = 20;

pub type Gram = u32;

/// What a byte is to a gram.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Symbol {
    Letter(u8),
    /// As if it were not there.
    Silent,
    /// No gram spans it.
    Break,
}

static SYMBOLS: [Symbol; 256] = {
    let mut symbols = [Symbol::Break; 256];
    let mut index = 0;
    while index < symbols.len() {
        symbols[index] = match (index as u8).to_ascii_lowercase() {
            // Outside ASCII, the bytes of a character depend on the file's encoding. `k` and `s`
            // go with those, because without regard to case they equal U+212A and U+017F.
            0x80.. | b'k' | b's' => Symbol::Silent,
            letter @ b'a'..=b'z' => Symbol::Letter(letter - b'a'),
            digit @ b'0'..=b'9' => Symbol::Letter(digit - b'0' + 26),
            b'_' => Symbol::Letter(36),
            _ => Symbol::Break,
        };
        index += 1;
    }
    symbols
};

impl Symbol {
    pub fn of(byte: u8) -> Self {
        SYMBOLS[usize::from(byte)]
    }
}

/// The last letters of the text so far.
#[derive(Clone, Copy, Default)]
pub struct Window {
    letters: u32,
    length: u32,
}

impl Window {
    /// Gives the gram that ends with this symbol.
    pub fn push(&mut self, symbol: Symbol) -> Option<Gram> {
        match symbol {
            Symbol::Silent => None,
            Symbol::Break => {
                self.length = 0;
                None
            }
            Symbol::Letter(letter) => {
                self.letters = self.letters << LETTER_BITS | u32::from(letter);
                self.length = LENGTH.min(self.length + 1);
                (self.length == LENGTH).then(|| self.gram())
            }
        }
    }

    fn gram(self) -> Gram {
        const GOLDEN_RATIO: u32 = 0x9E37_79B1;
        let letters = self.letters & ((1 << (LENGTH * LETTER_BITS)) - 1);
        letters.wrapping_mul(GOLDEN_RATIO) >> (u32::BITS - GRAM_BITS)
    }
}
