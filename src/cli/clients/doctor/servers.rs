//! The port, the daemon, and the way to it from outside.

use std::net::{SocketAddr, TcpListener};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use reqwest::{Response, StatusCode, redirect};
use url::Url;

use super::{Check, Finding};
use crate::auth::new_secret;
use crate::config::{Settings, VERSION};
use crate::control::{Client, Request, Status};
use crate::execution::Mode;
use crate::mcp::{CHALLENGE_HEADER, PROOF_HEADER};

/// A suspended server, or a tunnel that swallows requests, would otherwise hang the check.
const PATIENCE: Duration = Duration::from_secs(10);

pub async fn examine(settings: &Settings) -> Vec<Check> {
    let servers = match http_servers(settings).await {
        Ok(servers) => servers,
        Err(error) => return vec![Check::new("daemon", Err(error))],
    };
    vec![
        Check::new("port", port(settings, &servers)),
        Check::new("daemon", daemon(&servers)),
        Check::new("public-url", public_url(settings, &servers).await),
    ]
}

/// The daemon first.
async fn http_servers(settings: &Settings) -> Result<Vec<Status>> {
    let mut servers: Vec<Status> = Vec::new();
    for client in Client::all(&settings.paths.state)?.iter().filter(|client| client.address.mcp_url.is_some()) {
        let status = tokio::time::timeout(PATIENCE, client.call(&Request::Status { memory: false })).await;
        let advice =
            || format!("a server does not answer; end it with `kill {}`, and start it again", client.address.pid);
        servers.push(status.ok().and_then(Result::ok).with_context(advice)?);
    }
    servers.sort_by_key(|status| status.address.mode != Mode::Shared);
    Ok(servers)
}

fn port(settings: &Settings, servers: &[Status]) -> Result<Finding> {
    if settings.port == 0 {
        return Ok(Finding::Skipped("any free one is taken at each start"));
    }
    let wanted = SocketAddr::new(settings.host, settings.port);
    let port = |status: &Status| status.address.mcp_url.as_ref().and_then(Url::port_or_known_default);
    if let Some(status) = servers.iter().find(|status| port(status) == Some(settings.port)) {
        return Ok(Finding::Ok(format!("{wanted} is ours (pid {})", status.address.pid)));
    }
    if let Err(error) = TcpListener::bind(wanted) {
        bail!("cannot listen on {wanted}: {error}; stop what uses it, or choose another OPENCODE_MCP_PORT");
    }
    Ok(Finding::Ok(format!("{wanted} is free")))
}

fn daemon(servers: &[Status]) -> Result<Finding> {
    let Some(Status { address, sandbox, .. }) = servers.first().filter(|status| status.address.mode == Mode::Shared)
    else {
        return Ok(Finding::Skipped("not running; the plugin or `notioncode attach` starts it"));
    };
    let version = &address.version;
    ensure!(
        version == VERSION,
        "it is version {version}, and this is {VERSION}; run `notioncode stop`, and start it again"
    );
    Ok(Finding::Ok(format!("version {version}, pid {}, sandbox: {sandbox}", address.pid)))
}

async fn public_url(settings: &Settings, servers: &[Status]) -> Result<Finding> {
    let Some((server, url)) = servers.iter().find_map(|status| Some((status, status.identity.public_url.as_ref()?)))
    else {
        return match (&settings.public_url, servers.first()) {
            (None, _) => Ok(Finding::Skipped("none is set; only hosted clients need one (docs/remote.md)")),
            (Some(_), None) => Ok(Finding::Skipped("no server is running; start one, and check again")),
            (Some(url), Some(server)) => {
                bail!("the server (pid {}) was started without {url}; stop it, and start it again", server.address.pid)
            }
        };
    };
    let (pid, local) = (server.address.pid, server.address.mcp_url.as_ref().context("the server has no port")?);
    if let Some(wanted) = settings.public_url.as_ref().filter(|wanted| *wanted != url) {
        bail!("the server (pid {pid}) was started with {url}, not {wanted}; stop it, and start it again");
    }
    let (challenge, target) = (new_secret(), local.origin().ascii_serialization());
    let ours = ask(reqwest::Client::builder().no_proxy().tls_certs_only([]), local, &challenge).await?;
    let theirs = match ask(reqwest::Client::builder(), url, &challenge).await {
        Ok(response) => response,
        Err(error) => bail!("cannot reach {url}: {}; start the tunnel or proxy to {target}", error.root_cause()),
    };
    match (theirs.headers().get(PROOF_HEADER), theirs.status()) {
        (Some(proof), _) if Some(proof) == ours.headers().get(PROOF_HEADER) => {
            Ok(Finding::Ok(format!("{url} reaches this server (pid {pid})")))
        }
        (Some(_), _) => bail!("{url} reaches another notioncode; point the tunnel or proxy at {target}"),
        (None, StatusCode::FORBIDDEN) => {
            bail!("{url} answers 403; have the tunnel or proxy pass Host on, add no Origin, and ask for no login")
        }
        (None, status) => {
            bail!("{url} answers {status}, and not as this server would; point the tunnel or proxy at {target}")
        }
    }
}

/// Sends no token, since it is not known yet who will answer.
async fn ask(builder: reqwest::ClientBuilder, url: &Url, challenge: &str) -> Result<Response> {
    let client =
        builder.redirect(redirect::Policy::none()).timeout(PATIENCE).user_agent("notioncode-doctor").build()?;
    Ok(client.get(url.clone()).header(CHALLENGE_HEADER, challenge).send().await?)
}
