//! One part of the brief, and how it is cut.

use std::ffi::OsStr;

use crate::secrets::Mask;
use crate::tools::budget::size;
use crate::tools::clip;

pub struct Section {
    text: String,
    /// How to get what is cut, such as `Read AGENTS.md`.
    remedy: Option<String>,
}

impl Section {
    pub fn line(text: String) -> Self {
        Self { text, remedy: None }
    }

    /// `None` if there are no lines.
    pub fn list(heading: &str, lines: impl Iterator<Item = String>, remedy: &str) -> Option<Self> {
        let body = lines.collect::<Vec<_>>().join("\n");
        let text = format!("{heading}\n{body}");
        (!body.is_empty()).then(|| Self { text, remedy: Some(remedy.to_owned()) })
    }

    /// It comes before any cut, which could leave part of a secret that no longer matches.
    pub fn masked(mut self, mask: &Mask) -> Self {
        mask.apply(&mut self.text);
        self
    }

    /// On the wire, with the line break after it.
    pub fn size(&self) -> usize {
        size(&self.text)
    }

    pub fn within(&self, budget: usize) -> String {
        if self.size() <= budget {
            return self.text.clone();
        }
        let marker = match &self.remedy {
            Some(remedy) => format!("\n(Cut short. {} for the rest.)", clip(remedy, budget / 2)),
            None => String::new(),
        };
        let start = clip(&self.text, budget.saturating_sub(size(&marker)));
        let line_end = start.rfind('\n').filter(|end| *end > start.len() / 2);
        format!("{}{marker}", &start[..line_end.unwrap_or(start.len())])
    }
}

/// A name that could pass for two, or for a line of ours, gets quotes.
pub fn quoted(name: &OsStr) -> String {
    let name = name.to_string_lossy();
    let is_odd = |character: char| character.is_whitespace() || character.is_control();
    if name.contains(is_odd) { format!("{name:?}") } else { name.into_owned() }
}

/// The first few, and how many more there are.
pub fn some_of(names: &[String], most: usize) -> String {
    let shown = names[..names.len().min(most)].join(" ");
    match names.len().saturating_sub(most) {
        0 => shown,
        more => format!("{shown} (+{more})"),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn a_section_fits_and_says_when_it_is_cut(
            piece in "[a\"\n\u{1}é😀]{1,9}",
            copies in 1..400_usize,
            budget in 100..2000_usize,
        ) {
            let section = Section::list("Head:", [piece.repeat(copies)].into_iter(), "Look");
            let section = section.unwrap();
            let shown = section.within(budget);
            prop_assert!(size(&shown) <= budget);
            prop_assert!(shown == section.text || shown.ends_with("Look for the rest.)"));
        }
    }
}
