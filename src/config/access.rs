//! The settings of the sandbox and the gate.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};

use super::hosts::HostPattern;
use super::sources::Sources;
use super::tokens::is_own_secret;
use super::values::switch;
use crate::linux::gate::{self, Way};
use crate::linux::{Bounds, Network};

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

impl Access {
    pub(super) fn read(sources: &mut Sources) -> Result<Self> {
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
