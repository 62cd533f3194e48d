//! What a file must have, in its name and its text, for a search to find it.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use memchr::memmem::Finder;
use regex_syntax::ParserBuilder;
use regex_syntax::hir::{Class, Hir, HirKind};
use serde::Deserialize;

use super::file::IndexedFile;
use super::grams::{Gram, Letter, Window, letter_of, letter_of_byte};
use super::signature::may_have;

/// Each gram of a longer pattern would be tried on each file.
const MAX_PATTERN_BYTES: usize = 2048;

/// One run of ripgrep, as the worker tells of it.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SearchQuery {
    pub folder: PathBuf,
    /// The regular expression that a file must match.
    pub pattern: Option<String>,
    /// If there are any, a file's name holds one of these.
    pub names: Vec<String>,
    /// If there are any, the path from `folder` to a file's own folder holds one of these.
    pub folder_names: Vec<String>,
    /// Whether only those files are wanted that are not UTF-8, or have a CR alone.
    #[serde(default)]
    pub only_irregular: bool,
}

pub struct Requirement<'a> {
    names: Parts<'a>,
    folder_names: Parts<'a>,
    text: Needs,
    only_irregular: bool,
}

/// Text must hold one of these, if there are any.
struct Parts<'a>(Vec<Finder<'a>>);

/// All of these are in any text that matches.
#[derive(Default)]
struct Needs {
    grams: Vec<Gram>,
    /// One of each list.
    choices: Vec<Vec<Needs>>,
}

impl<'a> Requirement<'a> {
    /// `None` if it would rule out nothing.
    pub fn of(query: &'a SearchQuery) -> Option<Self> {
        let text = query.pattern.as_deref().and_then(Needs::of).unwrap_or_default();
        let asks_for_names = !query.names.is_empty() || !query.folder_names.is_empty();
        let is_useful = asks_for_names || query.only_irregular || !text.is_empty();
        is_useful.then(|| Self {
            names: Parts::new(&query.names),
            folder_names: Parts::new(&query.folder_names),
            text,
            only_irregular: query.only_irregular,
        })
    }

    /// Takes a path from the folder that is searched.
    pub fn allows_folder(&self, path: &Path) -> bool {
        self.folder_names.allow(path.as_os_str().as_bytes())
    }

    pub fn allows_name(&self, file: &IndexedFile) -> bool {
        self.names.allow(file.name().as_bytes())
    }

    pub fn allows_text(&self, file: &IndexedFile) -> bool {
        let Some(signature) = file.signature() else { return true };
        (file.is_irregular || !self.only_irregular) && self.text.are_met(signature)
    }
}

impl<'a> Parts<'a> {
    fn new(parts: &'a [String]) -> Self {
        Self(parts.iter().map(Finder::new).collect())
    }

    fn allow(&self, text: &[u8]) -> bool {
        self.0.is_empty() || self.0.iter().any(|part| part.find(text).is_some())
    }
}

impl Needs {
    fn of(pattern: &str) -> Option<Self> {
        if pattern.len() > MAX_PATTERN_BYTES {
            return None;
        }
        let expression = ParserBuilder::new().utf8(false).build().parse(pattern).ok()?;
        Some(Self::after(Window::default(), &expression))
    }

    fn after(mut window: Window, expression: &Hir) -> Self {
        let mut needs = Self::default();
        needs.add(&mut window, expression);
        needs
    }

    /// `window` holds the letters that are sure to come just before.
    fn add(&mut self, window: &mut Window, expression: &Hir) {
        match expression.kind() {
            HirKind::Empty => {}
            HirKind::Literal(literal) => {
                let grams = literal.0.iter().filter_map(|&byte| window.push(letter_of_byte(byte)));
                self.grams.extend(grams);
            }
            HirKind::Class(class) => self.grams.extend(window.push(sole_letter(class))),
            HirKind::Capture(capture) => self.add(window, &capture.sub),
            HirKind::Concat(parts) => parts.iter().for_each(|part| self.add(window, part)),
            HirKind::Repetition(repetition) => {
                if repetition.min > 0 {
                    self.add(window, &repetition.sub);
                }
                window.push(None);
            }
            HirKind::Alternation(branches) => {
                let choice: Vec<_> = branches.iter().map(|it| Self::after(*window, it)).collect();
                if !choice.iter().any(Self::is_empty) {
                    self.choices.push(choice);
                }
                window.push(None);
            }
            // Older releases of ripgrep take `\<` for a character.
            HirKind::Look(_) => _ = window.push(None),
        }
    }

    fn is_empty(&self) -> bool {
        self.grams.is_empty() && self.choices.is_empty()
    }

    fn are_met(&self, signature: &[u8]) -> bool {
        let is_met = |choice: &Vec<Self>| choice.iter().any(|needs| needs.are_met(signature));
        self.grams.iter().all(|&gram| may_have(signature, gram)) && self.choices.iter().all(is_met)
    }
}

/// The letter that all its members are, such as `[aA]`'s.
fn sole_letter(class: &Class) -> Letter {
    fn sole(mut letters: impl Iterator<Item = Letter>) -> Letter {
        let first = letters.next()??;
        letters.all(|letter| letter == Some(first)).then_some(first)
    }
    match class {
        Class::Unicode(set) => sole(set.iter().flat_map(|it| it.start()..=it.end()).map(letter_of)),
        Class::Bytes(set) => {
            sole(set.iter().flat_map(|it| it.start()..=it.end()).map(letter_of_byte))
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::super::signature::Signer;
    use super::*;

    const WORDS: &[&str] =
        &["abcd", "ab", "CD", "e", "_1", "s", "K", "\u{17f}", "\u{212a}", "é", "É", " ", "-"];
    const ATOMS: &[&str] = &["[aA]", "[a-e]", ".", r"\w", r"\b", r"\P{ASCII}", "(?i)", "[sk]"];
    const REPEATS: &[&str] = &["?", "*", "+", "{2}", "{0}"];

    fn allows(pattern: &str, text: &str) -> bool {
        let signature = Signer::new().sign(text.as_bytes());
        Needs::of(pattern).unwrap().are_met(&signature)
    }

    fn patterns() -> impl Strategy<Value = String> {
        let leaf = prop_oneof![4 => select(WORDS), 1 => select(ATOMS)].prop_map(str::to_owned);
        leaf.prop_recursive(3, 16, 5, |inner| {
            let several = prop::collection::vec(inner.clone(), 2..5);
            prop_oneof![
                3 => several.clone().prop_map(|parts| parts.concat()),
                1 => several.prop_map(|parts| format!("({})", parts.join("|"))),
                1 => (inner, select(REPEATS)).prop_map(|(part, times)| format!("({part}){times}")),
            ]
        })
    }

    proptest! {
        #![proptest_config(crate::seeded(300))]

        #[test]
        fn no_match_is_ruled_out(
            pattern in patterns(),
            words in prop::collection::vec(select(WORDS), 2000),
        ) {
            let text = words.concat();
            let mut signer = Signer::new();
            let needs = Needs::of(&pattern).unwrap();
            for found in regex::Regex::new(&pattern).unwrap().find_iter(&text).take(20) {
                let signature = signer.sign(found.as_str().as_bytes());
                prop_assert!(needs.are_met(&signature), "{:?}", found.as_str());
            }
        }
    }

    #[test]
    fn other_text_is_ruled_out() {
        let text = "fn open_project(root: &Path) -> Result<Project>";
        for pattern in ["open_project", "(?i)OPEN_PRO", r"fn \w+_project\(", "missing|root"] {
            assert!(allows(pattern, text), "{pattern}");
        }
        for pattern in
            ["close_window", "(?i)CLOSE_WINDOW", "(zebra_herd|yellow_bird)+", "é+unknown"]
        {
            assert!(!allows(pattern, text), "{pattern}");
        }
    }
}
