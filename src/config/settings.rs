//! Every setting, and how each is read.

use std::ffi::OsString;
use std::net::{IpAddr, Ipv4Addr};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use secrecy::SecretString;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use super::access::Access;
use super::addresses::{listen_address, origins, public_url};
use super::limits::Limits;
use super::notion::NotionSettings;
use super::policy::Policy;
use super::rules::{self, Rules};
use super::sources::{Flags, Given, Sources};
use super::tokens::{is_own_secret, token};
use crate::fs::resolve;

#[derive(Clone, Debug)]
pub struct Settings {
    pub paths: Paths,
    pub root: Option<PathBuf>,
    pub bun: Option<PathBuf>,
    /// Links the runtime without slicing.
    pub plain_link: bool,
    pub host: IpAddr,
    pub port: u16,
    pub token: Option<SecretString>,
    pub public_url: Option<Url>,
    pub oauth: bool,
    /// The values of `Origin` that `/mcp` serves, in lower case.
    pub origins: Vec<String>,
    pub policy: Policy,
    pub permissions: Rules,
    pub approver: Approver,
    pub replies: Replies,
    pub access: Access,
    /// `true`, `false`, or OpenCode's own `lsp` and `formatter` objects.
    pub lsp: Value,
    pub formatter: Value,
    pub limits: Limits,
    pub notion: NotionSettings,
    /// Each command has its own default.
    pub log: Option<tracing::Level>,
    pub(super) sources: Sources,
}

#[derive(Clone, Debug)]
pub struct Paths {
    pub home: PathBuf,
    pub config: PathBuf,
    pub state: PathBuf,
    pub runtime: PathBuf,
    /// Those of shared projects' chats.
    pub worktrees: PathBuf,
}

/// Who may answer a permission request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Approver {
    Client,
    Operator,
}

/// Who gets `structuredContent` beside a reply's text.
#[derive(Clone, Copy, Debug)]
pub enum Replies {
    /// All but chat clients.
    Auto,
    Text,
    Structured,
}

impl Settings {
    pub fn load(flags: Flags) -> Result<Self> {
        let base = base_dirs()?;
        let config = base.config_dir().join("notioncode");
        Self::read(Sources::read(flags, base.home_dir(), &config)?)
    }

    /// Fails if a project's table has a bad value.
    pub fn check_projects(&self) -> Result<()> {
        for root in self.sources.projects() {
            self.reload(Some(root), Given::new())
                .with_context(|| format!("in the table of the project {}", root.display()))?;
        }
        Ok(())
    }

    pub(super) fn reload(&self, root: Option<&Path>, starter: Given) -> Result<Self> {
        Self::read(self.sources.again(root, starter)?)
    }

    fn read(mut sources: Sources) -> Result<Self> {
        let base = base_dirs()?;
        let config = base.config_dir().join("notioncode");
        let state_default = base.state_dir().unwrap_or(base.data_local_dir()).join("notioncode");
        let paths = Paths {
            home: base.home_dir().to_owned(),
            config,
            worktrees: base.data_dir().join("notioncode/worktrees"),
            state: sources.path("OPENCODE_MCP_STATE_DIR")?.unwrap_or(state_default),
            runtime: sources
                .path("OPENCODE_MCP_RUNTIME_DIR")?
                .unwrap_or(base.data_dir().join("notioncode/runtime")),
        };
        let alias = sources.path("OPENCODE_MCP_DEFAULT_DIRECTORY")?;
        let mut settings = Self {
            notion: NotionSettings::read(&mut sources, &paths.config)?,
            paths,
            root: sources.path("OPENCODE_MCP_ROOT")?.or(alias),
            bun: sources.path("OPENCODE_MCP_BUN")?,
            plain_link: sources
                .choice("OPENCODE_MCP_LINK", [("sliced", false), ("plain", true)])?,
            host: sources
                .parsed("OPENCODE_MCP_HOST", listen_address)?
                .unwrap_or(Ipv4Addr::LOCALHOST.into()),
            port: sources.number("OPENCODE_MCP_PORT", 0..=65535, 8787)?,
            token: sources.parsed("OPENCODE_MCP_TOKEN", token)?,
            public_url: sources.parsed("OPENCODE_NOTION_MCP_URL", public_url)?,
            oauth: sources.switch("OPENCODE_MCP_OAUTH", false)?,
            origins: origins(&mut sources)?,
            policy: sources.choice(Policy::VARIABLE, Policy::CHOICES)?,
            permissions: sources
                .json("OPENCODE_MCP_PERMISSIONS", Rules::try_from)?
                .unwrap_or_default(),
            approver: sources.choice(
                "OPENCODE_MCP_APPROVER",
                [("client", Approver::Client), ("operator", Approver::Operator)],
            )?,
            replies: sources.choice(
                "OPENCODE_MCP_REPLIES",
                [
                    ("auto", Replies::Auto),
                    ("text", Replies::Text),
                    ("structured", Replies::Structured),
                ],
            )?,
            access: Access::read(&mut sources)?,
            lsp: sources.json("OPENCODE_MCP_LSP", rules::servers)?.unwrap_or(false.into()),
            formatter: sources
                .json("OPENCODE_MCP_FORMATTER", rules::servers)?
                .unwrap_or(false.into()),
            limits: Limits::read(&mut sources)?,
            log: sources.parsed("OPENCODE_MCP_LOG", log_level)?,
            sources,
        };
        if settings.policy == Policy::ReadOnly {
            // A language server runs the project's code, and writes what it builds there.
            settings.lsp = false.into();
        }
        let Self { sources, paths, host, public_url, .. } = &mut settings;
        sources.refuse_unknown()?;
        sources.note_meaning("OPENCODE_MCP_HOST", host);
        sources.note_meaning("OPENCODE_MCP_STATE_DIR", resolve(&paths.state).display());
        sources.note_meaning("OPENCODE_MCP_RUNTIME_DIR", resolve(&paths.runtime).display());
        sources
            .note_meaning("OPENCODE_NOTION_MCP_URL", public_url.as_ref().map_or("", Url::as_str));
        Ok(settings)
    }

    /// The settings that came from flags or the environment, as variables, less those that name a
    /// project.
    pub fn for_daemon(&self) -> impl Iterator<Item = (&'static str, &OsString)> {
        self.sources.given().filter(|(name, _)| {
            !["OPENCODE_MCP_ROOT", "OPENCODE_MCP_DEFAULT_DIRECTORY"].contains(name)
        })
    }

    /// What a starter sends with its claim. The log's level binds only a daemon that it starts.
    pub fn for_claim(&self) -> Given {
        let is_sent = |name: &str| {
            name.starts_with("OPENCODE_") && !is_own_secret(name) && name != "OPENCODE_MCP_LOG"
        };
        let sent = self.for_daemon().filter(|(name, _)| is_sent(name));
        sent.map(|(name, value)| (name.to_owned(), value.to_string_lossy().into_owned())).collect()
    }
}

fn base_dirs() -> Result<directories::BaseDirs> {
    directories::BaseDirs::new().context("cannot find the home directory; set HOME")
}

impl Paths {
    pub fn config_file(&self) -> PathBuf {
        self.config.join("config.toml")
    }
}

fn log_level(text: &str) -> Result<tracing::Level> {
    text.parse().ok().context("must be error, warn, info or debug")
}
