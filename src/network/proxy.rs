//! The HTTP proxy through which commands reach hosts by name. It has an OS thread of its own.

use std::collections::HashMap;
use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use axum::body::Body;
use hyper::body::Incoming;
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode, Uri, client, server, upgrade};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, copy_bidirectional_with_sizes};
use tokio::net::{TcpListener, TcpStream};

use super::destination::Destination;
use super::dial::{DialError, Dialled, dial};
use super::egress::Egress;
use crate::tasks::lock;

const BACKLOG: u32 = 1024;
/// An egress has about two holders for each of its connections.
const MOST_HOLDERS: usize = 1024;
const UPLOAD_BUFFER: usize = 32 << 10;
const DOWNLOAD_BUFFER: usize = 256 << 10;
/// Without it, a lack of descriptors would make the loop spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
/// Marks an answer as the proxy's own.
const REFUSAL_HEADER: &str = "x-notioncode-refusal";

#[derive(Debug)]
pub struct Proxy {
    pub address: SocketAddr,
    /// Connections that a gate is making, by their source. Any other is closed unread.
    expected: Mutex<HashMap<SocketAddr, Weak<Egress>>>,
}

impl Proxy {
    pub fn start() -> io::Result<Arc<Self>> {
        let socket = tokio::net::TcpSocket::new_v4()?;
        socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
        let proxy = Arc::new(Self { address: socket.local_addr()?, expected: Mutex::default() });
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let listener = {
            let _context = runtime.enter();
            socket.listen(BACKLOG)?
        };
        let serving = proxy.clone().accept(listener);
        std::thread::Builder::new()
            .name("proxy".into())
            .spawn(move || runtime.block_on(serving))?;
        Ok(proxy)
    }

    pub fn expect(&self, source: SocketAddr, egress: &Arc<Egress>) {
        let mut expected = lock(&self.expected);
        expected.retain(|_, egress| egress.strong_count() > 0);
        expected.insert(source, Arc::downgrade(egress));
    }

    async fn accept(self: Arc<Self>, listener: TcpListener) {
        loop {
            let Ok((stream, source)) = listener.accept().await else {
                tokio::time::sleep(ACCEPT_PAUSE).await;
                continue;
            };
            let egress = lock(&self.expected).remove(&source).and_then(|egress| egress.upgrade());
            if let Some(egress) = egress.filter(|egress| Arc::strong_count(egress) < MOST_HOLDERS) {
                spawn_for(&egress, serve(stream, egress.clone()));
            }
        }
    }
}

/// The work ends with the command, at the latest.
fn spawn_for(egress: &Arc<Egress>, work: impl Future<Output: Send> + Send + 'static) {
    let egress = egress.clone();
    tokio::spawn(async move {
        egress.state.ended.run_until_cancelled(work).await;
    });
}

async fn serve(stream: TcpStream, egress: Arc<Egress>) {
    let _ = stream.set_nodelay(true);
    let respond = service_fn(move |request| {
        let egress = egress.clone();
        async move {
            let answer = answer(request, &egress).await;
            Ok::<_, Infallible>(answer.unwrap_or_else(|failure| refusal(&failure, &egress)))
        }
    });
    let mut builder = server::conn::http1::Builder::new();
    builder.preserve_header_case(true).auto_date_header(false);
    // A client that hangs up or talks nonsense has nothing more to be told.
    let _ = builder.serve_connection(TokioIo::new(stream), respond).with_upgrades().await;
}

async fn answer(
    request: Request<Incoming>,
    egress: &Arc<Egress>,
) -> Result<Response<Body>, DialError> {
    let uri = request.uri();
    let is_tunnel = request.method() == Method::CONNECT;
    let port = uri.port_u16().unwrap_or(if is_tunnel { 443 } else { 80 });
    let host = uri.host().filter(|_| is_tunnel || uri.scheme_str() == Some("http"));
    let destination = host.and_then(|host| Destination::new(host, port)).ok_or_else(|| {
        DialError::Refused("The proxy takes only CONNECT, or a whole http:// URL.".to_owned())
    })?;
    let route = dial(egress, &destination, is_tunnel).await?;
    let relayed = if is_tunnel {
        tunnel(request, route, &destination, egress).await
    } else {
        forward(request, route, &destination, egress).await
    };
    relayed.map_err(|error| DialError::Unreachable(format!("{destination} failed: {error:#}.")))
}

async fn tunnel(
    request: Request<Incoming>,
    route: Dialled,
    destination: &Destination,
    egress: &Arc<Egress>,
) -> anyhow::Result<Response<Body>> {
    if route.users_proxy.is_none() {
        spawn_for(egress, join(request, route.stream));
        return Ok(Response::default());
    }
    let target = destination.to_string();
    let opening = Request::connect(&target).header(header::HOST, &target).body(Body::empty())?;
    let response = send(opening, route, egress).await?;
    anyhow::ensure!(response.status().is_success(), "the user's proxy said {}", response.status());
    spawn_for(egress, join(request, TokioIo::new(upgrade::on(response).await?)));
    Ok(Response::default())
}

async fn join(request: Request<Incoming>, mut far: impl AsyncRead + AsyncWrite + Unpin) {
    if let Ok(near) = upgrade::on(request).await {
        let near = &mut TokioIo::new(near);
        let _ = copy_bidirectional_with_sizes(near, &mut far, UPLOAD_BUFFER, DOWNLOAD_BUFFER).await;
    }
}

/// The request is made to name the host that was judged, and no other.
async fn forward(
    mut request: Request<Incoming>,
    route: Dialled,
    destination: &Destination,
    egress: &Arc<Egress>,
) -> anyhow::Result<Response<Body>> {
    let authority = destination.to_string();
    let authority = authority.strip_suffix(":80").unwrap_or(&authority);
    let mut target = Uri::builder();
    if route.users_proxy.is_some() {
        target = target.scheme("http").authority(authority);
    }
    let query = request.uri().query().map(|query| format!("?{query}")).unwrap_or_default();
    *request.uri_mut() =
        target.path_and_query(format!("{}{query}", request.uri().path())).build()?;
    remove_hop_headers(request.headers_mut());
    request.headers_mut().insert(header::HOST, authority.parse()?);
    let mut response = send(request.map(Body::new), route, egress).await?;
    remove_hop_headers(response.headers_mut());
    Ok(response.map(Body::new))
}

async fn send(
    mut request: Request<Body>,
    route: Dialled,
    egress: &Arc<Egress>,
) -> hyper::Result<Response<Incoming>> {
    if let Some(credentials) = route.users_proxy.as_ref().and_then(|proxy| proxy.basic_auth()) {
        request.headers_mut().insert(header::PROXY_AUTHORIZATION, credentials.clone());
    }
    let mut builder = client::conn::http1::Builder::new();
    builder.preserve_header_case(true).title_case_headers(true);
    let (mut sender, connection) = builder.handshake(TokioIo::new(route.stream)).await?;
    spawn_for(egress, connection.with_upgrades());
    sender.send_request(request).await
}

fn remove_hop_headers(headers: &mut HeaderMap) {
    for name in ["connection", "proxy-connection", "proxy-authorization", "keep-alive", "upgrade"] {
        headers.remove(name);
    }
}

/// Few clients show a proxy's words, so the model gets them as a note too.
fn refusal(failure: &DialError, egress: &Egress) -> Response<Body> {
    let (status, words) = match failure {
        DialError::NotAllowed(words) | DialError::Refused(words) => (StatusCode::FORBIDDEN, words),
        DialError::Unreachable(words) => (StatusCode::BAD_GATEWAY, words),
    };
    if !matches!(failure, DialError::NotAllowed(_)) {
        egress.note(words.clone());
    }
    let mut response = Response::new(Body::from(format!("notioncode: {words}\n")));
    *response.status_mut() = status;
    if let Ok(words) = HeaderValue::from_str(words) {
        response.headers_mut().insert(REFUSAL_HEADER, words);
    }
    response
}
