//! Cuts text into grams: runs of four ASCII letters, digits or underscores, whatever their case.
//!
//! If one text holds another, it has all the other's grams, in any encoding that extends ASCII.
//! Grams of three would take as much room, and leave ten times the text to search, because a large
//! file has most of them.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::bytes::{Captures, Regex};

const LENGTH: u32 = 4;
const LETTER_BITS: u32 = 6;
/// A gram is kept as a hash of this many bits.
pub const GRAM_BITS: u32 = 20;

/// Without regard to case, these equal `s` and `k`. No other character equals an ASCII one.
const LONG_S: char = '\u{17f}';
const KELVIN: char = '\u{212a}';

pub type Gram = u32;

/// A number for each character that a gram can hold. No gram spans a `None`.
pub type Letter = Option<u8>;

static LETTERS: [Letter; 256] = {
    let mut letters = [None; 256];
    let mut index = 0;
    while index < letters.len() {
        letters[index] = match (index as u8).to_ascii_lowercase() {
            letter @ b'a'..=b'z' => Some(letter - b'a'),
            digit @ b'0'..=b'9' => Some(digit - b'0' + 26),
            b'_' => Some(36),
            _ => None,
        };
        index += 1;
    }
    letters
};

pub fn letter_of_byte(byte: u8) -> Letter {
    LETTERS[usize::from(byte)]
}

pub fn letter_of(character: char) -> Letter {
    letter_of_byte(as_ascii(character)?)
}

fn as_ascii(character: char) -> Option<u8> {
    match character {
        LONG_S => Some(b's'),
        KELVIN => Some(b'k'),
        _ => character.is_ascii().then_some(character as u8),
    }
}

/// The text with ASCII letters in place of the characters that equal them.
pub fn with_ascii_letters(text: &[u8]) -> Cow<'_, [u8]> {
    static EQUALS: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(&format!("({LONG_S})|{KELVIN}")).expect("it is valid"));
    EQUALS.replace_all(text, |found: &Captures| if found.get(1).is_some() { "s" } else { "k" })
}

/// The last letters of the text so far.
#[derive(Clone, Copy, Default)]
pub struct Window {
    letters: u32,
    length: u32,
}

impl Window {
    /// Gives the gram that ends with this letter.
    pub fn push(&mut self, letter: Letter) -> Option<Gram> {
        self.length = if letter.is_some() { LENGTH.min(self.length + 1) } else { 0 };
        self.letters = self.letters << LETTER_BITS | u32::from(letter?);
        (self.length == LENGTH).then(|| self.gram())
    }

    fn gram(self) -> Gram {
        const GOLDEN_RATIO: u32 = 0x9E37_79B1;
        let letters = self.letters & ((1 << (LENGTH * LETTER_BITS)) - 1);
        letters.wrapping_mul(GOLDEN_RATIO) >> (u32::BITS - GRAM_BITS)
    }
}
