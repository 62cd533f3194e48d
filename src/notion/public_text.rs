//! Turns a model's raw text into what the user sees, a fragment at a time.

use std::sync::LazyLock;

use regex::Regex;

/// Longer than any language tag. It bounds both the text held back and the work for each character.
const MAX_TAG_BYTES: usize = 128;

/// Drops language tags, line breaks around an entry, and blank entries; joins the rest with a blank
/// line.
///
/// What may yet turn out to be one of those is held back, so pushing only ever extends the text.
#[derive(Debug, Default)]
pub struct PublicText {
    text: String,
    /// White space that shows only if more text follows.
    gap: String,
    /// A tail that may become a tag.
    tag: String,
    entry_is_visible: bool,
    /// Without an opening tag, `</lang>` is the user's own markup.
    tag_is_open: bool,
}

impl PublicText {
    /// Unless `finished`, the last entry stays open for [`Self::push`].
    pub fn of<'a>(entries: impl IntoIterator<Item = &'a str>, finished: bool) -> Self {
        let mut public = Self::default();
        for entry in entries {
            public.end_entry();
            public.push(entry);
        }
        if finished {
            public.end_entry();
        }
        public
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn push(&mut self, fragment: &str) {
        static TAG: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r#"^<lang(\s+[\w-]+="[^"]*")+\s*/?>$"#).expect("a fixed pattern")
        });
        for character in fragment.chars() {
            if self.tag.is_empty() && character != '<' {
                self.show(character);
                continue;
            }
            self.tag.push(character);
            if character == '>' && TAG.is_match(&self.tag) {
                self.tag_is_open |= !self.tag.ends_with("/>");
                self.tag.clear();
            } else if self.tag_is_open && self.tag == "</lang>" {
                self.tag_is_open = false;
                self.tag.clear();
            } else if !self.may_become_a_tag() {
                self.release_tag();
            }
        }
    }

    fn may_become_a_tag(&self) -> bool {
        let in_attributes =
            |rest: &str| rest.starts_with(char::is_whitespace) && !rest.contains(['<', '>']);
        "<lang".starts_with(&self.tag)
            || (self.tag_is_open && "</lang>".starts_with(&self.tag))
            || (self.tag.len() < MAX_TAG_BYTES
                && self.tag.strip_prefix("<lang").is_some_and(in_attributes))
    }

    /// The held text was no tag, but one may start inside it.
    fn release_tag(&mut self) {
        let held = std::mem::take(&mut self.tag);
        self.show('<');
        self.push(&held[1..]);
    }

    fn show(&mut self, character: char) {
        let is_line_break = matches!(character, '\n' | '\r');
        if is_line_break && !self.entry_is_visible && self.gap.is_empty() {
            return;
        }
        if is_line_break || (character.is_whitespace() && !self.entry_is_visible) {
            return self.gap.push(character);
        }
        if !self.entry_is_visible && !self.text.is_empty() {
            self.text.push_str("\n\n");
        }
        self.entry_is_visible = true;
        self.text.push_str(&self.gap);
        self.gap.clear();
        self.text.push(character);
    }

    fn end_entry(&mut self) {
        while !self.tag.is_empty() {
            self.release_tag();
        }
        self.gap.clear();
        self.entry_is_visible = false;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_language_tags_and_outer_line_breaks_go() {
        for (entries, expected) in [
            (&["<lang primary=\"en\">\nHi\n\nthere\n</lang>\n"][..], "Hi\n\nthere"),
            (&["<lang>en</lang> <language> <lang x"], "<lang>en</lang> <language> <lang x"),
            (&["<<lang a=\"b\" c=\"d\" />x"], "<x"),
            (&["\n    indented", " \n ", "", "next"], "    indented\n\nnext"),
        ] {
            assert_eq!(PublicText::of(entries.iter().copied(), true).as_str(), expected);
        }
    }
}
