//! Finds a setting's value among the flags, the environment and the file.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fmt::{self, Display};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use serde_json::Value;

use super::file::{ConfigFile, Table, is_per_project, key};
use super::policy::Policy;

/// Settings given on the command line, by their variable's name.
pub type Flags = Vec<(&'static str, Option<String>)>;

/// What a starter's flags and environment set, by variable.
pub type Given = BTreeMap<String, String>;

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

pub(super) struct FoundSetting {
    pub value: Value,
    /// How an error names it.
    pub label: String,
    pub in_file: bool,
}

pub(super) fn as_text(value: &Value) -> String {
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

    /// If it was given, a daemon gets it in this spelling, which means the same in any folder.
    pub(super) fn restate(&mut self, name: &'static str, text: impl Into<OsString>) {
        self.given.entry(name).and_modify(|given| *given = text.into());
    }

    pub(super) fn find(&mut self, name: &'static str) -> Result<Option<FoundSetting>> {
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

    pub(super) fn absolute(&self, text: &str, in_file: bool) -> Result<PathBuf> {
        let path = Path::new(text);
        Ok(match path.strip_prefix("~") {
            Ok(rest) => self.home.join(rest),
            Err(_) if in_file => self.file.with_file_name("").join(path),
            Err(_) => std::path::absolute(path)?,
        })
    }
}

/// Names only: the values may be secrets.
impl fmt::Debug for Sources {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_set().entries(self.given.keys()).finish()
    }
}
