//! What a process makes of input that comes in pieces, so that whole lines can be judged.

const INTERRUPT: char = '\x03';
const ERASE_LINE: char = '\x15';
const ERASE_WORD: char = '\x17';
const ERASE: [char; 2] = ['\x08', '\x7f'];

/// The end of `text` that later input would continue. A backslash carries a line on.
pub fn unfinished(text: &str, is_terminal: bool) -> &str {
    let ends_line = |&(at, letter): &(usize, char)| match letter {
        '\r' | INTERRUPT if !is_terminal => false,
        '\n' | '\r' => !is_escaped(&text[..at]),
        other => other == INTERRUPT,
    };
    text.char_indices().rfind(ends_line).map_or(text, |(at, _)| &text[at + 1..])
}

/// As a shell reads it, with lines joined and a terminal's keys for erasing applied.
pub fn as_read(text: &str, is_terminal: bool) -> String {
    let mut read = String::with_capacity(text.len());
    for letter in text.chars() {
        match letter {
            '\r' | '\n' if (is_terminal || letter == '\n') && is_escaped(&read) => {
                read.pop();
            }
            _ if !is_terminal || !letter.is_control() => read.push(letter),
            '\n' | '\r' | INTERRUPT => read.push('\n'),
            '\t' => read.push(letter),
            ERASE_LINE => read.truncate(read.rfind('\n').map_or(0, |at| at + 1)),
            ERASE_WORD => {
                let before = read.trim_end_matches(' ').rfind([' ', '\n']);
                read.truncate(before.map_or(0, |at| at + 1));
            }
            _ if ERASE.contains(&letter) && !read.ends_with('\n') => {
                read.pop();
            }
            _ => {}
        }
    }
    read
}

/// Whether what follows `before` is escaped.
fn is_escaped(before: &str) -> bool {
    (before.len() - before.trim_end_matches('\\').len()) % 2 == 1
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn where_input_is_split_makes_no_difference(
            first in "[aé\\\\\n\r\x03]{0,8}",
            second in "[aé\\\\\n\r\x03]{0,8}",
            is_terminal: bool,
        ) {
            let whole = format!("{first}{second}");
            let resumed = format!("{}{second}", unfinished(&first, is_terminal));
            prop_assert_eq!(unfinished(&resumed, is_terminal), unfinished(&whole, is_terminal));
        }
    }
}
