//! Judges a destination for the proxy, and connects to it or to the user's own proxy.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::select_ok;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::destination::Destination;
use super::egress::{Egress, Standing};
use crate::tasks::blocking;

/// How long an address has before the next one is tried beside it.
const HEAD_START: Duration = Duration::from_millis(250);
const CONNECT_PATIENCE: Duration = Duration::from_secs(30);

pub struct Dialled {
    pub stream: TcpStream,
    /// What the stream leads to, if not to the destination.
    pub users_proxy: Option<Intercept>,
}

/// Each holds a sentence for the model.
pub enum DialError {
    /// A person said no, or there is none to ask.
    NotAllowed(String),
    Refused(String),
    Unreachable(String),
}

/// No name is looked up before it is allowed, since the look-up would send it out.
pub async fn dial(
    egress: &Arc<Egress>,
    destination: &Destination,
    is_tunnel: bool,
) -> Result<Dialled, DialError> {
    let asked = (egress.clone(), destination.clone());
    let standing = blocking(move || asked.0.standing(&asked.1)).await;
    let refusal = || standing.refusal(destination);
    match standing {
        Standing::Open => {}
        Standing::NeedsPerson if egress.await_person(destination).await => {}
        Standing::NeedsPerson => return Err(DialError::NotAllowed(refusal())),
        Standing::Ours => return Err(DialError::Refused(refusal())),
        Standing::Vacant => return Err(DialError::Unreachable(refusal())),
    }
    let asked = (egress.clone(), destination.clone());
    let (addresses, users_proxy) = blocking(move || plan(&asked.0, &asked.1, is_tunnel)).await?;
    let stream = connect(addresses).await.map_err(|error| {
        let whom = if users_proxy.is_some() { "the user's proxy for " } else { "" };
        DialError::Unreachable(format!("Cannot connect to {whom}{destination}: {error}."))
    })?;
    Ok(Dialled { stream, users_proxy })
}

fn plan(
    egress: &Egress,
    destination: &Destination,
    is_tunnel: bool,
) -> Result<(Vec<SocketAddr>, Option<Intercept>), DialError> {
    if let Some(proxy) = users_proxy(egress, destination, is_tunnel) {
        let uri = proxy.uri();
        let place = uri.host().filter(|_| uri.scheme_str() == Some("http"));
        let place = place.and_then(|host| Destination::new(host, uri.port_u16().unwrap_or(80)));
        let place = place.ok_or_else(|| {
            let words = "The user's proxy is not an http:// one, so it can be used only with \
                         OPENCODE_MCP_NETWORK=on.";
            DialError::Unreachable(words.to_owned())
        })?;
        return Ok((resolve(&place)?, Some(proxy)));
    }
    if let Some(addresses) = destination.fixed_addresses() {
        return Ok((addresses, None));
    }
    let (addresses, refused): (Vec<_>, Vec<_>) =
        resolve(destination)?.into_iter().partition(|it| may_lead_to(egress, destination, *it));
    match refused.first().map(|address| Destination::from(*address)) {
        Some(address) if addresses.is_empty() => Err(DialError::Refused(format!(
            "{destination} leads to {address}, a loopback or link-local address, which needs a \
             grant of its own: `notioncode allow host {address}`."
        ))),
        _ => Ok((addresses, None)),
    }
}

fn resolve(destination: &Destination) -> Result<Vec<SocketAddr>, DialError> {
    if let Some(addresses) = destination.fixed_addresses() {
        return Ok(addresses);
    }
    let found = destination.to_string().to_socket_addrs();
    let failure = |error| DialError::Unreachable(format!("Cannot find {destination}: {error}."));
    Ok(found.map_err(failure)?.collect())
}

/// Whoever owns a name chooses its addresses. The user chose a registry's.
fn may_lead_to(egress: &Egress, name: &Destination, address: SocketAddr) -> bool {
    let is_allowed = || egress.standing(&address.into()) == Standing::Open;
    !egress.is_ours(address) && (!is_near(address.ip()) || is_allowed() || egress.is_registry(name))
}

/// Loopback, link-local, and where clouds serve an instance's credentials.
fn is_near(ip: IpAddr) -> bool {
    match ip.to_canonical() {
        IpAddr::V4(ip) => {
            matches!(ip.octets(), [0 | 127, ..] | [169, 254, ..] | [100, 100, 100, 200])
        }
        IpAddr::V6(Ipv6Addr::LOCALHOST | Ipv6Addr::UNSPECIFIED) => true,
        IpAddr::V6(ip) => match ip.segments() {
            [0x64, 0xff9b, 0, 0, 0, 0, ..] => is_near(Ipv4Addr::from(ip.to_bits() as u32).into()),
            [0xfd00, 0xec2, 0, 0, ..] => true,
            _ => ip.is_unicast_link_local(),
        },
    }
}

/// The one that the owner's variables name, or else the one that npm or pip is set to use.
fn users_proxy(egress: &Egress, destination: &Destination, is_tunnel: bool) -> Option<Intercept> {
    if destination.is_loopback() {
        return None;
    }
    let variables = egress.grantor.variables();
    let [http, https, all, exceptions] =
        ["http_proxy", "https_proxy", "all_proxy", "no_proxy"].map(|name| value(&variables, name));
    let is_unset = [http, https, all].iter().all(|value| value.is_empty());
    let registries = is_unset.then(|| egress.registries());
    let registries = registries.filter(|known| known.hosts.contains(destination));
    let all = registries.as_ref().and_then(|known| known.proxy.as_deref()).unwrap_or(all);
    let matcher = Matcher::builder().http(http).https(https).all(all).no(exceptions).build_lossy();
    // Node's `fetch` tunnels plain HTTP too.
    let scheme = if is_tunnel && destination.port != 80 { "https" } else { "http" };
    matcher.intercept(&format!("{scheme}://{destination}").parse().ok()?)
}

fn value<'a>(variables: &'a BTreeMap<String, String>, name: &str) -> &'a str {
    let found = variables.get(name).or_else(|| variables.get(&name.to_uppercase()));
    found.map_or("", String::as_str)
}

async fn connect(addresses: Vec<SocketAddr>) -> io::Result<TcpStream> {
    if addresses.is_empty() {
        return Err(io::Error::other("it has no address"));
    }
    let attempts = (0..).zip(addresses).map(|(place, address)| {
        async move {
            if place > 0 && !address.ip().is_loopback() {
                sleep(HEAD_START * place).await;
            }
            TcpStream::connect(address).await
        }
        .boxed()
    });
    let (stream, _slower) = timeout(CONNECT_PATIENCE, select_ok(attempts)).await??;
    stream.set_nodelay(true)?;
    Ok(stream)
}
