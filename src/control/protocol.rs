//! The bodies that `/control` takes and gives.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use url::Url;

use crate::chat::{HostReport, Preferences, TurnRequest};
use crate::config::{Drift, Settings};
use crate::engine::{Consent, Report};
use crate::fs::resolve;
use crate::linux::Level;
use crate::scope::{Id, Scope};
use crate::share::{KeptWorktree, ShareOffer, ShareStatus};
use crate::thread::{Mode, Terms};
use crate::tunnel::{TunnelProgram, TunnelState};

/// Raised whenever an owner of the old version would misunderstand a daemon of the new.
pub const PROTOCOL: u32 = 1;

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "op", rename_all = "snake_case")]
pub enum ControlRequest {
    Status {
        #[serde(default)]
        memory: bool,
    },
    Claim {
        owner_id: Id,
        env_id: Id,
        root: PathBuf,
        #[serde(flatten)]
        terms: Terms,
    },
    Begin {
        owner_id: Id,
        #[serde(flatten)]
        scope: Scope,
    },
    End {
        owner_id: Id,
        #[serde(flatten)]
        scope: Scope,
    },
    Fence {
        owner_id: Id,
        env_id: Id,
        thread_id: Id,
    },
    Events {
        owner_id: Id,
        #[serde(default)]
        cursor: u64,
        wait_seconds: Option<f64>,
    },
    /// The claim lasts for as long as this connection does.
    Hold {
        owner_id: Id,
    },
    Release {
        owner_id: Id,
    },
    Shutdown {
        #[serde(default)]
        force: bool,
    },
    Approvals {
        #[serde(default)]
        watching: bool,
    },
    Approve {
        permission_id: String,
        reply: Consent,
        reason: Option<String>,
    },
    StopProcess {
        process_id: String,
    },
    ConsoleLinks,
    Tunnel {
        program: Option<TunnelProgram>,
        /// The user's variables, whose `PATH` has the programs.
        env: BTreeMap<String, String>,
        /// A project, in which no program is looked for.
        root: Option<PathBuf>,
    },
    Share(ShareOffer),
    Sharing {
        root: PathBuf,
    },
    Unshare {
        root: PathBuf,
        #[serde(default)]
        only_if_left: bool,
    },
    ChatModels {
        #[serde(default)]
        preferences: Preferences,
    },
    ChatTurn(TurnRequest),
    ChatReport(HostReport),
}

/// Where a running server can be reached. The daemon's is also in `daemon.json`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Address {
    pub pid: u32,
    pub version: String,
    pub mode: Mode,
    /// A stdio server has none.
    pub mcp_url: Option<Url>,
    pub control_url: Url,
}

/// Each pairs one browser. Its code is in the fragment, which no server or proxy is sent.
#[derive(Debug, Serialize, Deserialize)]
pub struct ConsoleLinks {
    pub public: Option<Url>,
    pub local: Url,
    /// For how long they are good.
    pub minutes: i64,
}

/// What the terminal of one shared project follows.
#[derive(Debug, Serialize, Deserialize)]
pub struct Sharing {
    pub name: String,
    pub root: PathBuf,
    pub keep: bool,
    /// The project's, and those of its worktrees.
    pub env_ids: BTreeSet<Id>,
    /// The other shared projects, which the same address and the same grants open.
    #[serde(default)]
    pub others: Vec<String>,
    pub tunnel: TunnelState,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Unshared {
    /// Those that stay, because they hold work.
    pub worktrees: Vec<KeptWorktree>,
}

/// What starters must agree on to share a daemon.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DaemonIdentity {
    pub public_url: Option<Url>,
    pub port: u16,
    pub state_dir: PathBuf,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ServerStatus {
    pub protocol: u32,
    #[serde(flatten)]
    pub address: Address,
    pub identity: DaemonIdentity,
    /// As it is now: that of the settings, or else the tunnel's.
    pub public_url: Option<Url>,
    #[serde(default)]
    pub oauth: bool,
    #[serde(default)]
    pub tunnel: TunnelState,
    #[serde(default)]
    pub shares: Vec<ShareStatus>,
    pub sandbox: Level,
    /// A server that does not read its settings again has none.
    pub settings: Option<Drift>,
    #[serde(flatten)]
    pub report: Report,
}

impl DaemonIdentity {
    pub fn of(settings: &Settings) -> Self {
        Self {
            public_url: settings.public_url.clone(),
            port: settings.port,
            state_dir: resolve(&settings.paths.state),
        }
    }
}

impl std::fmt::Display for DaemonIdentity {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        let public_url = self.public_url.as_ref().map_or("none", Url::as_str);
        write!(
            formatter,
            "port {}, public URL {public_url} and state directory {}",
            self.port,
            self.state_dir.display()
        )
    }
}
