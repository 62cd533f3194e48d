//! Reads each kind of value as people type it.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Context, Result, anyhow};
use serde_json::Value;

use super::sources::{FoundSetting, Sources, as_text};

impl Sources {
    /// `parse`'s error continues a sentence that starts with the setting's name.
    pub(super) fn parsed<T>(
        &mut self,
        name: &'static str,
        parse: impl FnOnce(&str) -> Result<T>,
    ) -> Result<Option<T>> {
        let Some(FoundSetting { value, label, .. }) = self.find(name)? else { return Ok(None) };
        parse(&as_text(&value)).map(Some).map_err(|error| anyhow!("{label} {error:#}"))
    }

    pub(super) fn number<T>(
        &mut self,
        name: &'static str,
        range: RangeInclusive<T>,
        default: T,
    ) -> Result<T>
    where
        T: FromStr + PartialOrd + Display,
    {
        let parse = |text: &str| {
            let number = text.parse().ok().filter(|number| range.contains(number));
            number.with_context(|| {
                format!(
                    "must be a whole number from {} to {}, not `{text}`",
                    range.start(),
                    range.end()
                )
            })
        };
        let number = self.parsed(name, parse)?.unwrap_or(default);
        self.note_meaning(name, &number);
        Ok(number)
    }

    pub(super) fn switch(&mut self, name: &'static str, default: bool) -> Result<bool> {
        let parse = |text: &str| {
            switch(text)
                .with_context(|| format!("must be on or off (or true or false), not `{text}`"))
        };
        let is_on = self.parsed(name, parse)?.unwrap_or(default);
        self.note_meaning(name, is_on);
        Ok(is_on)
    }

    /// The first is the default.
    pub(super) fn choice<T: Copy, const N: usize>(
        &mut self,
        name: &'static str,
        choices: [(&str, T); N],
    ) -> Result<T> {
        let parse = |text: &str| {
            let found = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
            let words = choices.map(|(word, _)| word);
            let (first, last) = (words[..N - 1].join(", "), words[N - 1]);
            found.copied().with_context(|| format!("must be {first} or {last}, not `{text}`"))
        };
        let (word, choice) = self.parsed(name, parse)?.unwrap_or(choices[0]);
        self.note_meaning(name, word);
        Ok(choice)
    }

    /// JSON in a variable; a table, or JSON in a string, in the file. A bare word counts as a
    /// switch or a string.
    pub(super) fn json<T>(
        &mut self,
        name: &'static str,
        check: impl FnOnce(Value) -> Result<T>,
    ) -> Result<Option<T>> {
        self.parsed(name, |text| {
            if text.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
                return check(switch(text).map_or_else(|| text.into(), Value::from));
            }
            check(serde_json::from_str(text).context("is not valid JSON")?)
        })
    }

    pub(super) fn path(&mut self, name: &'static str) -> Result<Option<PathBuf>> {
        let Some(found) = self.find(name)? else { return Ok(None) };
        let text = found
            .value
            .as_str()
            .with_context(|| format!("{} must be a path, in quotes", found.label))?;
        let path = self.absolute(text, found.in_file)?;
        self.restate(name, &path);
        self.note_meaning(name, path.display());
        Ok(Some(path))
    }

    /// Existing folders, with symbolic links resolved.
    pub(super) fn folders(&mut self, name: &'static str) -> Result<Vec<PathBuf>> {
        let Some(found) = self.find(name)? else { return Ok(Vec::new()) };
        let real = |text: String| {
            let path = self.absolute(&text, found.in_file)?;
            path.canonicalize().with_context(|| {
                format!("{} names {}, which cannot be used", found.label, path.display())
            })
        };
        let folders =
            found.items(&[':', ','])?.into_iter().map(real).collect::<Result<Vec<_>>>()?;
        self.restate(name, serde_json::json!(folders).to_string());
        Ok(folders)
    }

    pub(super) fn list(&mut self, name: &'static str, separators: &[char]) -> Result<Vec<String>> {
        self.find(name)?.map_or(Ok(Vec::new()), |found| found.items(separators))
    }
}

impl FoundSetting {
    /// An array, or text with separators.
    fn items(&self, separators: &[char]) -> Result<Vec<String>> {
        let items = match self.value.as_str() {
            Some(text) if text.starts_with('[') => serde_json::from_str(text),
            Some(text) => Ok(text.split(separators).map(|item| item.trim().to_owned()).collect()),
            None => serde_json::from_value(self.value.clone()),
        };
        let items: Vec<String> =
            items.ok().with_context(|| format!("{} must be a list of texts", self.label))?;
        Ok(items.into_iter().filter(|item| !item.is_empty()).collect())
    }
}

pub fn switch(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "on" | "yes" | "1" => Some(true),
        "false" | "off" | "no" | "0" => Some(false),
        _ => None,
    }
}
