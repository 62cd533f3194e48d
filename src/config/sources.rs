//! Finds a setting's value, and reads it as people type it.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fmt::{self, Display};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result, anyhow, bail};
use serde_json::Value;

use super::file::{ConfigFile, Table, is_per_project, key};
use super::policy::Policy;

/// Settings given on the command line, by their variable's name.
pub type Flags = Vec<(&'static str, Option<String>)>;

/// What a starter's flags and environment set, by variable.
pub type Given = BTreeMap<String, String>;

pub const SECRETS: [&str; 2] = ["OPENCODE_MCP_TOKEN", "NOTION_TOKEN_V2"];
/// They open an OpenCode server, which could do what our sandbox forbids.
pub const OPENCODE_SECRETS: [&str; 2] = ["OPENCODE_SERVER_PASSWORD", "OPENCODE_API_TOKEN"];

/// These would mean handing work to another model. Never refuse by prefix: a stdio server inherits
/// its host's variables.
const DELEGATION: [&str; 4] = [
    "OPENCODE_BASE_URL",
    "OPENCODE_MCP_DEFAULT_MODEL",
    "OPENCODE_MCP_DEFAULT_AGENT",
    "OPENCODE_MCP_SHELL_BACKEND",
];

#[derive(Clone)]
pub struct Sources {
    flags: Flags,
    /// It beats all else.
    starter: Given,
    home: PathBuf,
    file: PathBuf,
    /// What is left of the file, by key. Reading a setting takes it out.
    unread: BTreeMap<String, Value>,
    given: BTreeMap<&'static str, OsString>,
    /// The `[projects."/path"]` tables.
    projects: BTreeMap<PathBuf, Table>,
    /// Each setting that is set, as it was written.
    texts: BTreeMap<&'static str, String>,
    /// The same in one spelling, and with the defaults.
    meanings: BTreeMap<&'static str, String>,
    /// Those that the file sets in vain, because a flag or a variable says otherwise.
    overridden: BTreeSet<&'static str>,
}

struct FoundSetting {
    value: Value,
    /// How an error names it.
    label: String,
    in_file: bool,
}

/// Takes them out of the environment, so that no program that we start can inherit them.
///
/// # Safety
///
/// The process must have one OS thread.
pub unsafe fn forget_opencode_secrets() {
    for name in OPENCODE_SECRETS {
        // SAFETY: No other OS thread can be reading the environment.
        unsafe { std::env::remove_var(name) };
    }
}

fn as_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

impl Sources {
    pub(super) fn read(flags: Flags, home: &Path, config_dir: &Path) -> Result<Self> {
        let file = config_dir.join("config.toml");
        let ConfigFile { general, projects } = ConfigFile::read(&file, home)?;
        let mut sources = Self {
            flags,
            starter: Given::new(),
            home: home.to_owned(),
            unread: general,
            file,
            given: BTreeMap::new(),
            projects,
            texts: BTreeMap::new(),
            meanings: BTreeMap::new(),
            overridden: BTreeSet::new(),
        };
        for name in DELEGATION {
            if let Some(FoundSetting { label, .. }) = sources.find(name)? {
                bail!(
                    "{label} is not supported: notioncode runs tools itself and never delegates \
                     to a model; unset it"
                );
            }
        }
        Ok(sources)
    }

    /// The file as it is now, with this project's table over it.
    pub(super) fn again(&self, root: Option<&Path>, starter: Given) -> Result<Self> {
        let config_dir = self.file.with_file_name("");
        let mut sources = Self::read(self.flags.clone(), &self.home, &config_dir)?;
        let table = root.and_then(|root| sources.projects.get(root)).cloned();
        sources.unread.extend(table.unwrap_or_default());
        Ok(Self { starter, ..sources })
    }

    pub(super) fn projects(&self) -> impl Iterator<Item = &PathBuf> {
        self.projects.keys()
    }

    /// `None` if it is left to its default.
    pub(super) fn text_of(&self, name: &str) -> Option<&str> {
        self.texts.get(name).map(String::as_str)
    }

    pub(super) fn overridden(&self) -> impl Iterator<Item = &'static str> {
        self.overridden.iter().copied().filter(|name| is_per_project(name))
    }

    pub(super) fn differences(&self, other: &Self) -> Vec<&'static str> {
        let names: BTreeSet<_> = self.meanings.keys().chain(other.meanings.keys()).collect();
        let differs = |name: &&str| self.meanings.get(name) != other.meanings.get(name);
        names.into_iter().copied().filter(differs).collect()
    }

    /// So that two spellings of one value do not count as a change.
    pub(super) fn note_meaning(&mut self, name: &'static str, meaning: impl Display) {
        self.meanings.insert(name, meaning.to_string());
    }

    pub(super) fn refuse_unknown(&self) -> Result<()> {
        let Some(name) = self.unread.keys().next() else { return Ok(()) };
        bail!(
            "{} has the unknown setting `{name}`; docs/settings.md lists them",
            self.file.display()
        )
    }

    /// The settings that came from flags or the environment, as variables, with paths made
    /// absolute.
    pub fn given(&self) -> impl Iterator<Item = (&'static str, &OsString)> {
        self.given.iter().map(|(name, value)| (*name, value))
    }

    fn find(&mut self, name: &'static str) -> Result<Option<FoundSetting>> {
        let in_file = self.unread.remove(&key(name));
        let written = in_file.as_ref().map(as_text);
        let found = self.choose(name, in_file)?;
        if let Some(text) = found.as_ref().map(|found| as_text(&found.value)) {
            if written.is_some_and(|written| written.trim() != text) {
                self.overridden.insert(name);
            }
            self.note_meaning(name, &text);
            self.texts.insert(name, text);
        }
        Ok(found)
    }

    fn choose(
        &mut self,
        name: &'static str,
        in_file: Option<Value>,
    ) -> Result<Option<FoundSetting>> {
        let flag =
            self.flags.iter().find(|(flag, _)| *flag == name).and_then(|(_, value)| value.clone());
        let given = match (self.starter.get(name).cloned().or(flag), std::env::var_os(name)) {
            (Some(flag), _) => Some(flag),
            (None, Some(text)) => {
                Some(text.into_string().map_err(|_| anyhow!("{name} is not UTF-8"))?)
            }
            (None, None) => None,
        };
        if let Some(text) = given.as_deref().map(str::trim).filter(|text| !text.is_empty()) {
            self.given.insert(name, text.into());
            // Clients' own files carry `--policy auto`, which must not undo the user's choice.
            let is_outdone = |written| Policy::is_laxer(text, &as_text(written));
            if name != Policy::VARIABLE || !in_file.as_ref().is_some_and(is_outdone) {
                let label = name.to_owned();
                return Ok(Some(FoundSetting { value: text.into(), label, in_file: false }));
            }
        }
        let label = format!("{name} (`{}` in {})", key(name), self.file.display());
        let value =
            in_file.map(|value| value.as_str().map(|text| text.trim().into()).unwrap_or(value));
        Ok(value.filter(|value| value != "").map(|value| FoundSetting {
            value,
            label,
            in_file: true,
        }))
    }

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
        self.given.entry(name).and_modify(|given| *given = path.clone().into());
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
        self.given
            .entry(name)
            .and_modify(|given| *given = serde_json::json!(folders).to_string().into());
        Ok(folders)
    }

    pub(super) fn list(&mut self, name: &'static str, separators: &[char]) -> Result<Vec<String>> {
        self.find(name)?.map_or(Ok(Vec::new()), |found| found.items(separators))
    }

    fn absolute(&self, text: &str, in_file: bool) -> Result<PathBuf> {
        let path = Path::new(text);
        Ok(match path.strip_prefix("~") {
            Ok(rest) => self.home.join(rest),
            Err(_) if in_file => self.file.with_file_name("").join(path),
            Err(_) => std::path::absolute(path)?,
        })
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

/// Names only: the values may be secrets.
impl fmt::Debug for Sources {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_set().entries(self.given.keys()).finish()
    }
}
