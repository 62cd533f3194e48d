//! What a person has allowed for good, with `notioncode allow` or by answering "always".

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::file::read_text;
use crate::store::{lock_file, private_dir, write_private};

const MAX_GRANTS: usize = 4096;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", content = "value", rename_all = "lowercase")]
pub enum Grant {
    /// A path outside the project with all beneath it, or exactly this secret file.
    Read(PathBuf),
    /// A path outside the project with all beneath it, or exactly this protected path.
    Write(PathBuf),
    Host(String),
    Env(String),
    /// Exactly this command or, with a `*` at its end, all that start so.
    Command(String),
    /// File changes that can be undone.
    Edits,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct StoredGrant {
    /// `None` is every project.
    pub project: Option<PathBuf>,
    #[serde(flatten)]
    pub grant: Grant,
    /// A variable's value.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub content: Option<String>,
}

/// It lies in the state folder, which no command can reach.
#[derive(Clone, Debug)]
pub struct GrantFile {
    pub path: PathBuf,
}

impl Grant {
    pub fn list(grants: &[Self]) -> String {
        grants.iter().map(Self::to_string).collect::<Vec<_>>().join(", ")
    }

    /// `command` is one simple command.
    pub fn covers_command(&self, command: &str) -> bool {
        let Self::Command(pattern) = self else { return false };
        match pattern.strip_suffix('*') {
            Some(start) => command.starts_with(start) || start.strip_suffix(' ') == Some(command),
            None => pattern == command,
        }
    }
}

/// As `notioncode allow` takes it.
impl fmt::Display for Grant {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Read(path) => write!(formatter, "read {}", path.display()),
            Self::Write(path) => write!(formatter, "write {}", path.display()),
            Self::Host(host) => write!(formatter, "host {host}"),
            Self::Env(name) => write!(formatter, "env {name}"),
            Self::Command(pattern) => write!(formatter, "command '{pattern}'"),
            Self::Edits => write!(formatter, "edits"),
        }
    }
}

impl StoredGrant {
    pub fn holds_in(&self, root: &Path) -> bool {
        self.project.as_ref().is_none_or(|project| project == root)
    }

    fn is_same(&self, other: &Self) -> bool {
        self.project == other.project && self.grant == other.grant
    }
}

impl GrantFile {
    pub fn in_state(state_dir: &Path) -> Self {
        Self { path: state_dir.join("grants.json") }
    }

    /// Oldest first.
    pub fn read(&self) -> Result<Vec<StoredGrant>> {
        let Some(text) = read_text(&self.path)? else { return Ok(Vec::new()) };
        // The parser's own report may quote a variable's value.
        serde_json::from_str(&text).ok().with_context(|| {
            format!("{} is damaged; remove it, and grant again", self.path.display())
        })
    }

    pub fn add(&self, added: Vec<StoredGrant>) -> Result<()> {
        self.change(|grants| {
            for grant in added {
                grants.retain(|stored| !stored.is_same(&grant));
                grants.push(grant);
            }
            ensure!(
                grants.len() <= MAX_GRANTS,
                "there are {MAX_GRANTS} grants already; take some back with `notioncode allow \
                 --remove`"
            );
            Ok(())
        })
    }

    /// Says whether it was there.
    pub fn remove(&self, removed: &StoredGrant) -> Result<bool> {
        self.change(|grants| {
            let count = grants.len();
            grants.retain(|stored| !stored.is_same(removed));
            Ok(grants.len() < count)
        })
    }

    fn change<T>(&self, alter: impl FnOnce(&mut Vec<StoredGrant>) -> Result<T>) -> Result<T> {
        private_dir(self.path.with_file_name(""))?;
        let _only_writer = lock_file(&self.path.with_extension("lock"))?;
        let mut grants = self.read()?;
        let outcome = alter(&mut grants)?;
        write_private(&self.path, serde_json::to_vec_pretty(&grants)?)?;
        Ok(outcome)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_ends_at_a_word() {
        let grant = Grant::Command("npm test *".to_owned());
        assert!(grant.covers_command("npm test"));
        assert!(grant.covers_command("npm test -- a.js"));
        assert!(!grant.covers_command("npm tester"));
        assert!(!Grant::Command("rm *.o".to_owned()).covers_command("rm -r src a.o"));
    }
}
