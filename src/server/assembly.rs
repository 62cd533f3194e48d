//! Starts and stops what `serve` and `daemon` have in common.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use url::Url;

use super::Signals;
use crate::auth::Bearer;
use crate::chat::{Chat, Connector};
use crate::config::{Settings, VERSION};
use crate::control::{self, Address};
use crate::engine::Engine;
use crate::linux::forbid_inspection;
use crate::mcp::{self, Toolbox};
use crate::notion::{Account, AccountLogins};
use crate::scope::Scope;
use crate::share::Shares;
use crate::thread::{Mode, Services};
use crate::tunnel::Tunnel;

/// Time for the replies of cancelled jobs to leave, which a client that has stopped reading must
/// not prolong.
const LAST_REPLIES: Duration = Duration::from_millis(500);

pub struct Server {
    pub engine: Arc<Engine>,
    pub address: Address,
    pub shares: Arc<Shares>,
    tunnel: Arc<Tunnel>,
    signals: Signals,
    mcp: Option<(TcpListener, Bearer)>,
    listeners: TaskTracker,
    closing: CancellationToken,
}

impl Server {
    /// Everything that can refuse a start happens here, before anything is served.
    pub async fn open(settings: Settings, mode: Mode, http: bool) -> Result<Self> {
        forbid_inspection()?;
        let signals = Signals::new()?;
        let control_bearer = Bearer::control(&settings.paths.state)?;
        let mcp_bearer = Bearer::mcp(&settings)?;
        let wanted = SocketAddr::new(settings.host, settings.port);
        let bearers = vec![control_bearer.0.clone(), mcp_bearer.0.clone()];
        let credential =
            Account::load(&settings.notion).map(|account| account.credential.secret().clone());
        let logins = AccountLogins::new(settings.notion.clone());
        let secrets = bearers.iter().cloned().chain(credential).collect();
        let engine = Engine::new(Services::open(settings, mode, secrets)?)?;

        let advice = || {
            format!(
                "cannot listen on {wanted}; stop what uses it, or choose another OPENCODE_MCP_PORT"
            )
        };
        let mcp =
            if http { Some(TcpListener::bind(wanted).await.with_context(advice)?) } else { None };
        let control = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
            .await
            .context("cannot listen on loopback")?;
        let ports = mcp.iter().chain([&control]).map(|listener| Ok(listener.local_addr()?.port()));
        let _ = engine.services.ports.set(ports.collect::<Result<_>>()?);
        if let Some(listener) = &mcp {
            let _ = engine.services.local_console.set(url(listener, "console")?);
        }
        let address = Address {
            pid: std::process::id(),
            version: VERSION.to_owned(),
            mode,
            mcp_url: mcp.as_ref().map(|listener| url(listener, "mcp")).transpose()?,
            control_url: url(&control, "control")?,
        };
        let tunnel = Tunnel::new(engine.clone(), address.mcp_url.clone());
        let shares = Shares::new(engine.clone(), tunnel.clone());
        let services = engine.services.clone();
        let local_url = address.mcp_url.clone();
        let connector = Connector::new(services, tunnel.clone(), mcp_bearer.clone(), local_url);
        let chat = Chat::new(engine.clone(), Arc::new(logins), connector, bearers);
        let mcp = mcp.map(|listener| (listener, mcp_bearer));
        let router = control::router(
            engine.clone(),
            control_bearer,
            address.clone(),
            chat,
            tunnel.clone(),
            shares.clone(),
        );
        let server = Self {
            engine,
            address,
            shares,
            tunnel,
            signals,
            mcp,
            listeners: TaskTracker::new(),
            closing: CancellationToken::new(),
        };
        server.listen(control, router);
        Ok(server)
    }

    /// Serves `/mcp` and `/console` if there is a port for them, and lets the operator's commands
    /// find this server.
    pub fn announce(&mut self, fixed: Option<Scope>) -> Result<Toolbox> {
        let toolbox = Toolbox::new(self.engine.clone(), self.shares.clone(), fixed);
        if let Some((listener, bearer)) = self.mcp.take() {
            let console = crate::console::router(self.engine.clone(), self.shares.clone());
            self.listen(listener, mcp::router(toolbox.clone(), bearer).merge(console));
        }
        self.engine.services.instance.publish(&self.address)?;
        Ok(toolbox)
    }

    /// Serves until `work` ends, a signal comes or a shutdown is asked for, and then leaves nothing
    /// running.
    pub async fn run(mut self, work: impl Future<Output = Result<()>>) -> Result<()> {
        let mut work = std::pin::pin!(work);
        let outcome = tokio::select! {
            outcome = &mut work => outcome,
            () = self.signals.next() => Ok(()),
            () = self.engine.stopping.cancelled() => Ok(()),
        };
        // Starters must not join a server that is going away.
        let withdrawn = self.engine.services.instance.publish(&());
        self.engine.close().await;
        self.tunnel.gone().await;
        self.closing.cancel();
        self.listeners.close();
        let _ = tokio::time::timeout(LAST_REPLIES, self.listeners.wait()).await;
        self.engine.services.instance.retire();
        outcome.and(withdrawn)
    }

    fn listen(&self, listener: TcpListener, router: Router) {
        self.listeners.spawn(super::listener::serve(
            listener,
            router,
            self.closing.clone(),
            self.listeners.clone(),
        ));
    }
}

fn url(listener: &TcpListener, path: &str) -> Result<Url> {
    let mut address = listener.local_addr()?;
    match address.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
        _ => {}
    }
    Ok(format!("http://{address}/{path}").parse()?)
}
