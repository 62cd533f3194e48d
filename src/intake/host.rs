//! Whether a request is for one of this server's own names.

use std::net::IpAddr;

use axum::http::{HeaderMap, header};
use url::{Host, Url};

use crate::config::is_loopback;

/// The origin that `Host` names, as plain HTTP, if it is ours. `listening` is the server's address.
///
/// A foreign name that resolves to this machine is how a web page would reach it. An address
/// cannot be rebound.
pub fn own_origin(headers: &HeaderMap, public: Option<&Url>, listening: IpAddr) -> Option<Url> {
    let name = headers.get(header::HOST)?.to_str().ok()?;
    let asked = Url::parse(&format!("http://{name}")).ok()?;
    let host = asked.host()?;
    let is_ours = is_loopback(&host)
        || public.and_then(Url::host).is_some_and(|public| public == host)
        || (!listening.is_loopback() && !matches!(host, Host::Domain(_)));
    is_ours.then_some(asked)
}
