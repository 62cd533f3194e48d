//! Finds a set of secret values in text, and puts their names in their place.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ops::Range;

use aho_corasick::AhoCorasick;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use super::values::Secret;

const OPENING: &str = "[secret:";
/// A long value that has been cut short is known by this much of its start or its end.
const ANCHOR_BYTES: usize = 10;
const SHORTEST_ANCHORED: usize = 20;
/// What tools put where they have cut a text.
const CUTS: [&str; 5] = ["\n", "\r", "…", "...", " [..."];
const URL_COMPONENT: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// With no values, nothing here looks at the text.
#[derive(Default)]
pub struct Mask {
    needles: Vec<Needle>,
    searcher: Option<AhoCorasick>,
}

struct Needle {
    placeholder: String,
    /// The lead, then the value.
    text: Vec<u8>,
    lead_bytes: usize,
    part: Part,
}

#[derive(Clone, Copy, PartialEq)]
enum Part {
    Whole,
    Start,
    End,
}

pub(super) struct Found<'a> {
    pub range: Range<usize>,
    placeholder: &'a str,
}

impl Mask {
    pub(super) fn new(secrets: &BTreeSet<Secret>) -> Self {
        let needles: Vec<_> = secrets.iter().flat_map(needles_for).collect();
        let build = || AhoCorasick::new(needles.iter().map(Needle::sought));
        let searcher = (!needles.is_empty()).then(|| build().expect("the values are bounded"));
        Self { needles, searcher }
    }

    pub fn is_empty(&self) -> bool {
        self.searcher.is_none()
    }

    pub fn text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let found = self.find(text.as_bytes(), true);
        if found.is_empty() {
            return text.into();
        }
        let masked = replace(text.as_bytes(), 0..text.len(), &found);
        String::from_utf8_lossy(&masked).into_owned().into()
    }

    pub fn apply(&self, text: &mut String) {
        if let Cow::Owned(masked) = self.text(text) {
            *text = masked;
        }
    }

    pub fn apply_within(&self, value: &mut Value) {
        match value {
            _ if self.is_empty() => {}
            Value::String(text) => self.apply(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.apply_within(item)),
            Value::Object(fields) => fields.values_mut().for_each(|item| self.apply_within(item)),
            _ => {}
        }
    }

    /// The first of our own placeholders in any of its texts.
    pub fn placeholder_in(&self, value: &Value) -> Option<&str> {
        match value {
            _ if self.is_empty() => None,
            Value::String(text) => text.match_indices(OPENING).find_map(|(start, _)| {
                let mut placeholders = self.needles.iter().map(|needle| &*needle.placeholder);
                placeholders.find(|placeholder| text[start..].starts_with(placeholder))
            }),
            Value::Array(items) => items.iter().find_map(|item| self.placeholder_in(item)),
            Value::Object(fields) => fields.values().find_map(|item| self.placeholder_in(item)),
            _ => None,
        }
    }

    /// In order, and none overlaps another. With `finds_cut`, also the pieces of long values.
    pub(super) fn find(&self, text: &[u8], finds_cut: bool) -> Vec<Found<'_>> {
        // Only the plain search can skip ahead, and most texts hold no secret.
        let Some(searcher) = self.searcher.as_ref().filter(|searcher| searcher.is_match(text))
        else {
            return Vec::new();
        };
        let mut found = Vec::new();
        for hit in searcher.find_overlapping_iter(text) {
            let needle = &self.needles[hit.pattern()];
            if finds_cut || needle.part == Part::Whole {
                let range = needle.extent(text, hit.range());
                found.extend(range.map(|range| Found { range, placeholder: &needle.placeholder }));
            }
        }
        found.sort_by_key(|found| (found.range.start, usize::MAX - found.range.end));
        found.dedup_by(|later, earlier| {
            let overlaps = later.range.start < earlier.range.end;
            if overlaps {
                earlier.range.end = earlier.range.end.max(later.range.end);
            }
            overlaps
        });
        found
    }

    /// Each way in which the end of `text` could be the start of a secret: where its lead would
    /// start, and where its value would.
    pub(super) fn beginnings(&self, text: &[u8]) -> Vec<(usize, usize)> {
        let mut beginnings = Vec::new();
        for needle in self.needles.iter().filter(|needle| needle.part == Part::Whole) {
            let earliest = text.len().saturating_sub(needle.text.len() - 1);
            let first = (earliest..text.len()).find(|at| needle.text.starts_with(&text[*at..]));
            beginnings.extend(first.map(|start| (start, start + needle.lead_bytes)));
        }
        beginnings
    }
}

impl std::fmt::Debug for Mask {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("Mask")
    }
}

impl Needle {
    fn sought(&self) -> &[u8] {
        match self.part {
            Part::Whole => &self.text,
            Part::Start => &self.text[..ANCHOR_BYTES],
            Part::End => &self.text[self.text.len() - ANCHOR_BYTES..],
        }
    }

    /// What to mask for a hit. A piece counts only where the text was cut.
    fn extent(&self, text: &[u8], hit: Range<usize>) -> Option<Range<usize>> {
        let cuts = || CUTS.iter().map(|cut| cut.as_bytes());
        match self.part {
            Part::Whole => Some(hit.start + self.lead_bytes..hit.end),
            Part::Start => {
                let pairs = text[hit.start..].iter().zip(&self.text);
                let end = hit.start + pairs.take_while(|(one, other)| one == other).count();
                let is_cut = end == text.len() || cuts().any(|cut| text[end..].starts_with(cut));
                is_cut.then_some(hit.start..end)
            }
            Part::End => {
                let pairs = text[..hit.end].iter().rev().zip(self.text.iter().rev());
                let start = hit.end - pairs.take_while(|(one, other)| one == other).count();
                let is_cut = start == 0 || cuts().any(|cut| text[..start].ends_with(cut));
                is_cut.then_some(start..hit.end)
            }
        }
    }
}

/// The part of `text` in `window`, with all of `found` that reaches into it masked.
pub(super) fn replace(text: &[u8], window: Range<usize>, found: &[Found]) -> Vec<u8> {
    let mut masked = Vec::with_capacity(window.len());
    let mut position = window.start;
    for Found { range, placeholder } in found {
        if range.end > window.start && range.start < window.end {
            masked.extend(&text[position..range.start.max(position)]);
            masked.extend(placeholder.as_bytes());
            position = range.end;
        }
    }
    masked.extend(&text[position.min(window.end)..window.end]);
    masked
}

/// For the value as it is, and as JSON and `env` would show it.
fn needles_for(Secret { name, lead, value, .. }: &Secret) -> Vec<Needle> {
    let needle = |lead: &str, value: &str, part| Needle {
        placeholder: format!("{OPENING}{name}]"),
        text: [lead, value].concat().into_bytes(),
        lead_bytes: lead.len(),
        part,
    };
    let mut needles = vec![needle(lead, value, Part::Whole)];
    let json = Value::from(value.as_str()).to_string();
    if json.len() > value.len() + 2 {
        needles.push(needle(lead, &json[1..json.len() - 1], Part::Whole));
    }
    let in_url = utf8_percent_encode(value, URL_COMPONENT).to_string();
    if in_url != *value {
        needles.push(needle(lead, &in_url, Part::Whole));
    }
    if let Some(unquoted) = lead.strip_suffix(['"', '\'']) {
        needles.push(needle(unquoted, value, Part::Whole));
    }
    if lead.is_empty() && value.len() >= SHORTEST_ANCHORED {
        needles.extend([Part::Start, Part::End].map(|part| needle("", value, part)));
    }
    needles
}
