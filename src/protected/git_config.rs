//! Reads git's config format exactly as git does.
//!
//! libgit2 reads only from a path, follows includes, and differs from git on odd input. Any such
//! difference would let a setting pass unseen.

use std::iter::Peekable;
use std::str::Chars;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Setting {
    /// `section.name` or `section.subsection.name`, in lower case but for a quoted subsection.
    pub key: String,
    /// `None` for a name alone, which means true.
    pub value: Option<String>,
}

/// `None` if git would reject it, or if it holds a NUL, at which git would cut a key short.
pub(super) fn parse(bytes: &[u8]) -> Option<Vec<Setting>> {
    if bytes.contains(&0) {
        return None;
    }
    let text = String::from_utf8_lossy(bytes).replace("\r\n", "\n");
    let mut reader = Reader(text.strip_prefix('\u{feff}').unwrap_or(&text).chars().peekable());
    let mut heading = String::new();
    let mut settings = Vec::new();
    while let Some(next) = reader.0.next() {
        match next {
            _ if is_space(next) => {}
            '#' | ';' => reader.skip_line(),
            '[' => heading = reader.heading()? + ".",
            _ if next.is_ascii_alphabetic() => settings.push(reader.setting(&heading, next)?),
            _ => return None,
        }
    }
    Some(settings)
}

struct Reader<'a>(Peekable<Chars<'a>>);

impl Reader<'_> {
    /// The end of the text counts as the end of a line.
    fn next(&mut self) -> char {
        self.0.next().unwrap_or('\n')
    }

    fn skip_line(&mut self) {
        while self.next() != '\n' {}
    }

    fn heading(&mut self) -> Option<String> {
        let mut heading = String::new();
        loop {
            match self.next() {
                ']' => return (!heading.is_empty()).then_some(heading),
                ' ' | '\t' | '\r' => return Some(format!("{heading}.{}", self.subsection()?)),
                next if next == '.' || is_in_name(next) => heading.push(next.to_ascii_lowercase()),
                _ => return None,
            }
        }
    }

    fn subsection(&mut self) -> Option<String> {
        while self.0.next_if(|next| matches!(next, ' ' | '\t' | '\r')).is_some() {}
        self.0.next_if_eq(&'"')?;
        let mut subsection = String::new();
        loop {
            let next = match self.next() {
                '"' => return (self.next() == ']').then_some(subsection),
                '\\' => self.next(),
                next => next,
            };
            if next == '\n' {
                return None;
            }
            subsection.push(next);
        }
    }

    fn setting(&mut self, heading: &str, first: char) -> Option<Setting> {
        let mut key = format!("{heading}{}", first.to_ascii_lowercase());
        while let Some(next) = self.0.next_if(|next| is_in_name(*next)) {
            key.push(next.to_ascii_lowercase());
        }
        while self.0.next_if(|next| matches!(next, ' ' | '\t')).is_some() {}
        let value = match self.next() {
            '\n' => None,
            '=' => Some(self.value()?),
            _ => return None,
        };
        Some(Setting { key, value })
    }

    fn value(&mut self) -> Option<String> {
        let mut value = String::new();
        // The length without the unquoted spaces at the end.
        let mut length = 0;
        let mut is_quoted = false;
        loop {
            match self.next() {
                '\n' if is_quoted => return None,
                '\n' => break,
                '#' | ';' if !is_quoted => {
                    self.skip_line();
                    break;
                }
                next if is_space(next) && !is_quoted => {
                    if !value.is_empty() {
                        value.push(next);
                    }
                    continue;
                }
                '"' => is_quoted = !is_quoted,
                '\\' => match self.next() {
                    '\n' => {}
                    't' => value.push('\t'),
                    'b' => value.push('\u{8}'),
                    'n' => value.push('\n'),
                    next @ ('\\' | '"') => value.push(next),
                    _ => return None,
                },
                next => value.push(next),
            }
            length = value.len();
        }
        value.truncate(length);
        Some(value)
    }
}

fn is_space(character: char) -> bool {
    matches!(character, ' ' | '\t' | '\r' | '\n')
}

fn is_in_name(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '-'
}
