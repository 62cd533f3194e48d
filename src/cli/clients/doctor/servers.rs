//! The port, the daemon, and the way to it from outside.

use std::net::{SocketAddr, TcpListener};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use url::Url;

use super::{Check, Finding};
use crate::auth::proof;
use crate::config::{Drift, Settings, VERSION};
use crate::control::{Client, ControlRequest, ServerStatus, ensure_no_standalone};
use crate::thread::Mode;

/// A suspended server would otherwise hang the check.
const PATIENCE: Duration = Duration::from_secs(10);

pub async fn examine(settings: &Settings, needs_daemon: bool) -> Vec<Check> {
    let servers = match http_servers(settings).await {
        Ok(servers) => servers,
        Err(error) => return vec![Check::new("daemon", Err(error))],
    };
    vec![
        Check::new("port", port(settings, &servers, needs_daemon)),
        Check::new("daemon", daemon(settings, &servers)),
        Check::new("public-url", public_url(settings, &servers).await),
    ]
}

/// The daemon first.
async fn http_servers(settings: &Settings) -> Result<Vec<ServerStatus>> {
    let mut servers: Vec<ServerStatus> = Vec::new();
    let clients = Client::all(&settings.paths.state)?;
    for client in clients.iter().filter(|client| client.address.mcp_url.is_some()) {
        let status =
            tokio::time::timeout(PATIENCE, client.call(&ControlRequest::Status { memory: false }))
                .await;
        let advice = || {
            format!(
                "a server does not answer; end it with `kill {}`, and start it again",
                client.address.pid
            )
        };
        servers.push(status.ok().and_then(Result::ok).with_context(advice)?);
    }
    servers.sort_by_key(|status| status.address.mode != Mode::Shared);
    Ok(servers)
}

fn port(settings: &Settings, servers: &[ServerStatus], needs_daemon: bool) -> Result<Finding> {
    if settings.port == 0 {
        return Ok(Finding::Skipped("any free one is taken at each start"));
    }
    if needs_daemon {
        ensure_no_standalone(settings)?;
    }
    let wanted = SocketAddr::new(settings.host, settings.port);
    let port = |status: &ServerStatus| {
        status.address.mcp_url.as_ref().and_then(Url::port_or_known_default)
    };
    if let Some(status) = servers.iter().find(|status| port(status) == Some(settings.port)) {
        return Ok(Finding::Ok(format!("{wanted} is ours (pid {})", status.address.pid)));
    }
    if let Err(error) = TcpListener::bind(wanted) {
        bail!(
            "cannot listen on {wanted}: {error}; stop what uses it, or choose another \
             OPENCODE_MCP_PORT"
        );
    }
    Ok(Finding::Ok(format!("{wanted} is free")))
}

/// Fails if the server does not do what the file says.
fn compare(settings: &Settings, server: &ServerStatus) -> Result<()> {
    let pid = server.address.pid;
    let remedy = match server.address.mode {
        Mode::Shared => "run `notioncode stop`, and start it again",
        Mode::Standalone => "stop it, and start it again",
    };
    let drift = server.settings.as_ref();
    let Drift { needs_restart, overridden, error } =
        drift.with_context(|| format!("the server (pid {pid}) is an older one; {remedy}"))?;
    if let Some(error) = error {
        bail!("the server (pid {pid}) cannot use its settings: {error}");
    }
    ensure!(
        needs_restart.is_empty(),
        "config.toml has changed {}, which the server (pid {pid}) reads only at its start; \
         {remedy}",
        needs_restart.join(", ")
    );
    let here = settings.for_claim();
    if let Some(name) = overridden.iter().find(|name| !here.contains_key(*name)) {
        bail!(
            "the server (pid {pid}) has {name} in its environment, which beats config.toml; unset \
             it there, then {remedy}"
        );
    }
    Ok(())
}

fn daemon(settings: &Settings, servers: &[ServerStatus]) -> Result<Finding> {
    for server in servers.iter().filter(|server| server.address.version == VERSION) {
        compare(settings, server)?;
    }
    let Some(ServerStatus { address, sandbox, .. }) =
        servers.first().filter(|status| status.address.mode == Mode::Shared)
    else {
        return Ok(Finding::Skipped("not running; the plugin or `notioncode share` starts it"));
    };
    let version = &address.version;
    ensure!(
        version == VERSION,
        "it is version {version}, and this is {VERSION}; run `notioncode stop`, and start it again"
    );
    Ok(Finding::Ok(format!("version {version}, pid {}, sandbox: {sandbox}", address.pid)))
}

async fn public_url(settings: &Settings, servers: &[ServerStatus]) -> Result<Finding> {
    let Some((server, url)) =
        servers.iter().find_map(|status| Some((status, status.public_url.as_ref()?)))
    else {
        return match (&settings.public_url, servers.first()) {
            (None, _) => {
                Ok(Finding::Skipped("none is set; only hosted clients need one (docs/remote.md)"))
            }
            (Some(_), None) => {
                Ok(Finding::Skipped("no server is running; start one, and check again"))
            }
            (Some(url), Some(server)) => {
                bail!(
                    "the server (pid {}) was started without {url}; stop it, and start it again",
                    server.address.pid
                )
            }
        };
    };
    let pid = server.address.pid;
    let local = server.address.mcp_url.as_ref().context("the server has no port")?;
    if let Some(wanted) = settings.public_url.as_ref().filter(|wanted| *wanted != url) {
        bail!(
            "the server (pid {pid}) was started with {url}, not {wanted}; stop it, and start it \
             again"
        );
    }
    proof::check(url, local).await?;
    Ok(Finding::Ok(format!("{url} reaches this server (pid {pid})")))
}
