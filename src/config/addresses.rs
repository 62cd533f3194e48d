//! Reads the addresses that a server listens on, is reached at, and serves.

use std::net::{IpAddr, Ipv4Addr};

use anyhow::{Context, Result, ensure};
use url::{Host, Url};

use super::sources::Sources;

pub fn listen_address(text: &str) -> Result<IpAddr> {
    if text.eq_ignore_ascii_case("localhost") {
        return Ok(Ipv4Addr::LOCALHOST.into());
    }
    text.trim_matches(['[', ']'])
        .parse()
        .ok()
        .context("must be an IP address, such as 127.0.0.1, or localhost")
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

pub fn origins(sources: &mut Sources) -> Result<Vec<String>> {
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
