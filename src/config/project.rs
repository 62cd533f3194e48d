//! The settings of one project: the server's, the project's table, its starter's, and its grants.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::file::is_per_project;
use super::grants::{Grant, GrantFile, StoredGrant};
use super::sources::Given;
use super::values::switch;
use super::{Policy, Rules, Settings};

/// Each starter or call brings its own, so a server need not agree with the file on them.
const NOT_THE_SERVERS: [&str; 6] = [
    "OPENCODE_MCP_ROOT",
    "OPENCODE_MCP_DEFAULT_DIRECTORY",
    "NOTION_TOKEN_V2",
    "NOTION_ACCOUNT_FILE",
    "NOTION_SPACE_ID",
    "NOTION_DEFAULT_MODEL",
];

pub struct ProjectSettings {
    /// With the granted folders, hosts and variables in `access`.
    pub settings: Settings,
    /// The server's, then the project's.
    pub rules: [Rules; 2],
    /// Where these and `rules` both match, the stricter holds.
    pub starters_rules: Rules,
    pub grants: Vec<Grant>,
    /// The values that `notioncode allow env` took.
    pub variables: BTreeMap<String, String>,
    /// Settings that the file has changed, and that a running server cannot.
    pub needs_restart: Vec<&'static str>,
}

/// How a running server differs from `config.toml`.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Drift {
    pub needs_restart: Vec<String>,
    /// The server's own environment beats what the file says of these.
    pub overridden: Vec<String>,
    /// Why the server cannot use the file.
    pub error: Option<String>,
}

impl ProjectSettings {
    /// As the files have them now. `server` is what the server started with. Blocks.
    pub fn load(server: &Settings, root: &Path, starter: &Given) -> Result<Self> {
        Self::load_for(server, root, root, starter)
    }

    /// For work in `folder`, which is the project's `root` or a worktree of it.
    pub fn load_for(
        server: &Settings,
        root: &Path,
        folder: &Path,
        starter: &Given,
    ) -> Result<Self> {
        let shared = server.reload(None, Given::new())?;
        let own = server.reload(Some(root), Given::new())?;
        let mut starter = starter.clone();
        starter.retain(|name, value| is_per_project(name) && !loosens(&own, name, value));
        let has_rules = starter.contains_key("OPENCODE_MCP_PERMISSIONS");
        let mut settings = server.reload(Some(root), starter)?;
        let starters_rules =
            if has_rules { settings.permissions.clone() } else { Rules::default() };
        let access = &mut settings.access;
        add_new(&mut access.read, own.access.read);
        add_new(&mut access.write, own.access.write);
        add_new(&mut access.hosts, own.access.hosts);
        add_new(&mut access.variables, own.access.variables);

        let mut project = Self {
            settings,
            needs_restart: differences(server, &shared),
            rules: [shared.permissions, own.permissions],
            starters_rules,
            grants: Vec::new(),
            variables: BTreeMap::new(),
        };
        let mut stored = GrantFile::in_state(&server.paths.state).read()?;
        stored.retain(|stored| stored.holds_in(root) || stored.holds_in(folder));
        // A project's own value of a variable comes last, and wins.
        stored.sort_by_key(|stored| stored.project.is_some());
        for grant in stored {
            project.add(grant, [root, folder])?;
        }
        Ok(project)
    }

    /// Whether a person has allowed this beforehand, of the things that only a person can allow.
    pub fn is_granted(&self, root: &Path, permission: &str, pattern: &str) -> bool {
        let path = || normal(&root.join(pattern));
        let is_listed = match permission {
            "network" => self.settings.access.hosts.iter().any(|host| host.covers(pattern)),
            "read" => self.grants.contains(&Grant::Read(path())),
            "edit" => self.grants.contains(&Grant::Write(path())),
            _ => false,
        };
        let [shared, own] = &self.rules;
        let operators =
            own.exact_action(permission, pattern).or(shared.exact_action(permission, pattern));
        let starters = self.starters_rules.exact_action(permission, pattern);
        let actions: Vec<_> = operators.into_iter().chain(starters).collect();
        is_listed || (!actions.is_empty() && actions.iter().all(|action| *action == "allow"))
    }

    fn add(
        &mut self,
        StoredGrant { grant, content, .. }: StoredGrant,
        roots: [&Path; 2],
    ) -> Result<()> {
        let access = &mut self.settings.access;
        let is_outside = |path: &PathBuf| !roots.iter().any(|root| path.starts_with(root));
        let outside = |path: &PathBuf| Some(path.clone()).filter(is_outside);
        match &grant {
            Grant::Read(path) => add_new(&mut access.read, outside(path)),
            Grant::Write(path) => add_new(&mut access.write, outside(path)),
            Grant::Host(host) => add_new(&mut access.hosts, [host.parse()?]),
            Grant::Env(name) => {
                add_new(&mut access.variables, [name.clone()]);
                self.variables.extend(content.map(|content| (name.clone(), content)));
            }
            Grant::Command(_) | Grant::Edits => {}
        }
        self.grants.push(grant);
        Ok(())
    }
}

/// Names only: the values may be secrets.
impl fmt::Debug for ProjectSettings {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_list().entries(&self.grants).finish()
    }
}

impl Drift {
    /// Blocks.
    pub fn of(server: &Settings) -> Self {
        match server.reload(None, Given::new()) {
            Ok(now) => Self {
                needs_restart: differences(server, &now).into_iter().map(str::to_owned).collect(),
                overridden: now.sources.overridden().map(str::to_owned).collect(),
                error: None,
            },
            Err(error) => Self { error: Some(format!("{error:#}")), ..Self::default() },
        }
    }
}

/// The settings that the file or a starter wants changed, and that a running server cannot change.
/// Blocks.
pub fn needs_restart(server: &Settings, starter: &Given) -> Result<Vec<&'static str>> {
    let mut starter = starter.clone();
    starter.retain(|name, _| !is_per_project(name));
    Ok(differences(server, &server.reload(None, starter)?))
}

/// Takes out each `..` with the name before it.
pub fn normal(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for part in path.components() {
        if part == std::path::Component::ParentDir {
            normal.pop();
        } else {
            normal.push(part);
        }
    }
    normal
}

fn differences(started: &Settings, wanted: &Settings) -> Vec<&'static str> {
    let mut names = started.sources.differences(&wanted.sources);
    names.retain(|name| !is_per_project(name) && !NOT_THE_SERVERS.contains(name));
    names
}

/// Whether a starter's value is laxer than one that the user has set for this project.
fn loosens(own: &Settings, name: &str, value: &str) -> bool {
    let strictness = |value: &str| match (name, switch(value)) {
        ("OPENCODE_MCP_APPROVER", _) => u8::from(value.eq_ignore_ascii_case("operator")),
        ("OPENCODE_MCP_SANDBOX", is_on) => u8::from(is_on != Some(false)),
        ("OPENCODE_MCP_NETWORK", None) => 1,
        ("OPENCODE_MCP_NETWORK", Some(false)) => 2,
        _ => 0,
    };
    own.sources.text_of(name).is_some_and(|set| match name {
        Policy::VARIABLE => Policy::is_laxer(value, set),
        _ => strictness(value) < strictness(set),
    })
}

fn add_new<T: PartialEq>(list: &mut Vec<T>, items: impl IntoIterator<Item = T>) {
    for item in items {
        if !list.contains(&item) {
            list.push(item);
        }
    }
}
