//! Every setting, and how each is read.

use std::ffi::OsString;
use std::net::{IpAddr, Ipv4Addr};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use secrecy::SecretString;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::{Host, Url};

use super::hosts::HostPattern;
use super::limits::Limits;
use super::notion::NotionSettings;
use super::policy::Policy;
use super::rules::{self, Rules};
use super::sources::{Flags, Given, OPENCODE_SECRETS, SECRETS, Sources, switch};
use crate::fs::resolve;
use crate::linux::gate::{self, Way};
use crate::linux::{Bounds, Network};

const MIN_TOKEN_CHARACTERS: usize = 24;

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

/// How commands' calls are stopped.
#[derive(Clone, Copy, Debug)]
pub enum GateChoice {
    Auto,
    Only(Way),
    Off,
}

impl GateChoice {
    /// The way that works here, or why there is none. Blocks.
    pub fn probe(self) -> Result<Way, String> {
        match self {
            Self::Auto => gate::probe(None),
            Self::Only(way) => gate::probe(Some(way)),
            Self::Off => Err("OPENCODE_MCP_GATE is off".to_owned()),
        }
    }
}

/// What workers may reach.
#[derive(Clone, Debug)]
pub struct Access {
    pub sandbox: bool,
    pub max_landlock_abi: Option<u8>,
    pub bounds: Bounds,
    pub gate: GateChoice,
    pub network: Network,
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    pub variables: Vec<String>,
    pub hosts: Vec<HostPattern>,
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

/// Whether this variable never reaches a worker or a command.
pub fn is_own_secret(name: &str) -> bool {
    SECRETS.contains(&name) || OPENCODE_SECRETS.contains(&name)
}

impl Access {
    fn read(sources: &mut Sources) -> Result<Self> {
        let sandbox = sources.switch("OPENCODE_MCP_SANDBOX", true)?;
        let usual_network = if sandbox { Network::Ask } else { Network::On };
        let access = Self {
            sandbox,
            max_landlock_abi: Some(sources.number(
                "OPENCODE_MCP_MAX_LANDLOCK_ABI",
                0..=255,
                255,
            )?),
            bounds: bounds(sources)?,
            gate: sources.choice(
                "OPENCODE_MCP_GATE",
                [
                    ("auto", GateChoice::Auto),
                    ("listener", GateChoice::Only(Way::Listener)),
                    ("tracer", GateChoice::Only(Way::Tracer)),
                    ("off", GateChoice::Off),
                ],
            )?,
            network: sources.parsed("OPENCODE_MCP_NETWORK", network)?.unwrap_or(usual_network),
            read: sources.folders("OPENCODE_MCP_ALLOW_READ")?,
            write: sources.folders("OPENCODE_MCP_ALLOW_WRITE")?,
            variables: sources.list("OPENCODE_MCP_ALLOW_ENV", &[',', ' ', ':'])?,
            hosts: sources
                .list("OPENCODE_MCP_ALLOW_HOSTS", &[',', ' '])?
                .iter()
                .map(|host| host.parse().context("OPENCODE_MCP_ALLOW_HOSTS has a bad entry"))
                .collect::<Result<_>>()?,
        };
        ensure!(
            access.sandbox || access.network == Network::On,
            "OPENCODE_MCP_NETWORK=off needs the sandbox, and so does ask; remove it, or remove \
             OPENCODE_MCP_SANDBOX=off"
        );
        if let Some(name) = access.variables.iter().find(|name| is_own_secret(name)) {
            bail!("OPENCODE_MCP_ALLOW_ENV names {name}, which never reaches a worker; remove it");
        }
        Ok(access)
    }
}

fn bounds(sources: &mut Sources) -> Result<Bounds> {
    let memory = sources.number("OPENCODE_MCP_MAX_COMMAND_MEMORY_MIB", 16..=1 << 30, 0)?;
    let processes = sources.number("OPENCODE_MCP_MAX_COMMAND_PROCESSES", 8..=1 << 21, 8192)?;
    Ok(Bounds { memory_mebibytes: Some(memory).filter(|memory| *memory > 0), processes })
}

fn network(text: &str) -> Result<Network> {
    match switch(text) {
        Some(true) => Ok(Network::On),
        Some(false) => Ok(Network::Off),
        None if text.eq_ignore_ascii_case("ask") => Ok(Network::Ask),
        None => bail!("must be ask, on or off, not `{text}`"),
    }
}

impl Paths {
    pub fn config_file(&self) -> PathBuf {
        self.config.join("config.toml")
    }
}

fn log_level(text: &str) -> Result<tracing::Level> {
    text.parse().ok().context("must be error, warn, info or debug")
}

fn listen_address(text: &str) -> Result<IpAddr> {
    if text.eq_ignore_ascii_case("localhost") {
        return Ok(Ipv4Addr::LOCALHOST.into());
    }
    text.trim_matches(['[', ']'])
        .parse()
        .ok()
        .context("must be an IP address, such as 127.0.0.1, or localhost")
}

pub fn token(text: &str) -> Result<SecretString> {
    ensure!(
        text.len() >= MIN_TOKEN_CHARACTERS && text.bytes().all(|byte| byte.is_ascii_graphic()),
        "must be at least {MIN_TOKEN_CHARACTERS} printable ASCII characters, with no spaces"
    );
    Ok(text.into())
}

/// The errors never repeat the URL, which may hold a password.
pub fn public_url(text: &str) -> Result<Url> {
    let mut url =
        Url::parse(text).ok().context("must be a URL, such as https://example.com/mcp")?;
    ensure!(
        url.scheme() == "https"
            || (url.scheme() == "http" && url.host().is_some_and(|host| is_loopback(&host))),
        "must start with https:// (or http:// for a loopback address)"
    );
    ensure!(
        url.username().is_empty()
            && url.password().is_none()
            && url.query().is_none()
            && url.fragment().is_none(),
        "must have no credentials, query or fragment"
    );
    // Tunnels print their address without a path.
    let path = url.path().trim_end_matches('/').to_owned();
    url.set_path(if path.is_empty() { "/mcp" } else { &path });
    Ok(url)
}

fn origins(sources: &mut Sources) -> Result<Vec<String>> {
    let advice = "OPENCODE_MCP_ALLOW_ORIGINS must list origins such as https://claude.ai, each \
        with no path or wildcard";
    let listed = sources.list("OPENCODE_MCP_ALLOW_ORIGINS", &[',', ' '])?;
    listed.iter().map(|text| origin(text).context(advice)).collect()
}

/// As a client would send it.
fn origin(text: &str) -> Option<String> {
    let url = Url::parse(text).ok()?;
    let host = url.host_str().filter(|host| !host.contains('*'))?;
    let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
    let origin = format!("{}://{host}{port}", url.scheme());
    (url.as_str().trim_end_matches('/') == origin).then(|| origin.to_ascii_lowercase())
}

pub fn is_loopback(host: &Host<impl AsRef<str>>) -> bool {
    match host {
        Host::Domain(name) => name.as_ref() == "localhost",
        Host::Ipv4(address) => address.is_loopback(),
        Host::Ipv6(address) => address.is_loopback(),
    }
}
