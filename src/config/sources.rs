//! Finds a setting's value, and reads it as people type it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt::{self, Display};
use std::io::ErrorKind;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::Value;

/// Settings given on the command line, by their variable's name.
pub type Flags = Vec<(&'static str, Option<String>)>;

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
    home: PathBuf,
    file: PathBuf,
    /// What is left of the file, by key. Reading a setting takes it out.
    unread: BTreeMap<String, Value>,
    given: BTreeMap<&'static str, OsString>,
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

/// A text file as editors save it, with or without a BOM. `None` if there is none.
pub fn read_text(path: &Path) -> Result<Option<String>> {
    match fs_err::read(path) {
        Ok(bytes) => Ok(Some(encoding_rs::UTF_8.decode(&bytes).0.into_owned())),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error.into()),
    }
}

/// `OPENCODE_MCP_MAX_JOBS` is `max_jobs` in the file, where the variable's own name works too.
fn key(name: &str) -> String {
    let name = name.trim().to_ascii_lowercase().replace('-', "_");
    match name.as_str() {
        "opencode_notion_mcp_url" => "public_url".to_owned(),
        other => other.strip_prefix("opencode_mcp_").unwrap_or(other).to_owned(),
    }
}

impl Sources {
    pub(super) fn read(flags: Flags, home: &Path, config_dir: &Path) -> Result<Self> {
        let file = config_dir.join("config.toml");
        let text = read_text(&file)?.unwrap_or_default();
        // The parser's own report quotes the line, which may hold a token.
        let table: serde_json::Map<String, Value> =
            toml::from_str(&text).map_err(|error: toml::de::Error| {
                let line = error.span().map_or(0, |span| {
                    text.as_bytes()[..span.start].split(|&byte| byte == b'\n').count()
                });
                anyhow!(
                    "{} line {line} is not valid TOML: {}; text values need quotes",
                    file.display(),
                    error.message()
                )
            })?;
        let mut unread = BTreeMap::new();
        for (name, value) in table {
            let earlier = unread.insert(key(&name), value);
            ensure!(earlier.is_none(), "{} sets {name} twice; remove one", file.display());
        }
        let mut sources =
            Self { flags, home: home.to_owned(), file, unread, given: BTreeMap::new() };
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
        let flag =
            self.flags.iter().find(|(flag, _)| *flag == name).and_then(|(_, value)| value.clone());
        let given = match (flag, std::env::var_os(name)) {
            (Some(flag), _) => Some(flag),
            (None, Some(text)) => {
                Some(text.into_string().map_err(|_| anyhow!("{name} is not UTF-8"))?)
            }
            (None, None) => None,
        };
        if let Some(text) = given.as_deref().map(str::trim).filter(|text| !text.is_empty()) {
            self.given.insert(name, text.into());
            return Ok(Some(FoundSetting {
                value: text.into(),
                label: name.to_owned(),
                in_file: false,
            }));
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
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        parse(&text).map(Some).map_err(|error| anyhow!("{label} {error:#}"))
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
        Ok(self.parsed(name, parse)?.unwrap_or(default))
    }

    pub(super) fn switch(&mut self, name: &'static str, default: bool) -> Result<bool> {
        let parse = |text: &str| {
            switch(text)
                .with_context(|| format!("must be on or off (or true or false), not `{text}`"))
        };
        Ok(self.parsed(name, parse)?.unwrap_or(default))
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
            let (_, choice) =
                found.with_context(|| format!("must be {first} or {last}, not `{text}`"))?;
            Ok(*choice)
        };
        Ok(self.parsed(name, parse)?.unwrap_or(choices[0].1))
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
        Ok(Some(path))
    }

    /// Existing folders, with symbolic links resolved.
    pub(super) fn folders(&mut self, name: &'static str) -> Result<Vec<PathBuf>> {
        let Some(found) = self.find(name)? else { return Ok(Vec::new()) };
        let resolve = |text: String| {
            let path = self.absolute(&text, found.in_file)?;
            path.canonicalize().with_context(|| {
                format!("{} names {}, which cannot be used", found.label, path.display())
            })
        };
        let folders =
            found.items(&[':', ','])?.into_iter().map(resolve).collect::<Result<Vec<_>>>()?;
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
