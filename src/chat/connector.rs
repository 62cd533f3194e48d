//! Makes sure that Notion can call our tools, so that no turn is spent in vain.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use secrecy::ExposeSecret;
use url::Url;

use super::journal::Journal;
use super::{Failure, LoggedIn, McpConnection, McpServer, Registrations};
use crate::auth::Bearer;
use crate::auth::proof::{self, NoAnswer};
use crate::thread::Services;
use crate::tunnel::{Tunnel, TunnelRequest};

/// The user may remove the connection in Notion, but looking before every turn would delay each by
/// four requests.
const CONNECTION_TRUST: Duration = Duration::from_secs(300);
const NOT_SENT: &str = "Nothing was sent to Notion";

pub struct Connector {
    services: Arc<Services>,
    tunnel: Arc<Tunnel>,
    bearer: Bearer,
    /// Where the public URL must lead.
    local_url: Option<Url>,
    /// Held while Notion is asked, so that racing turns make one connection.
    last: tokio::sync::Mutex<Option<CheckedConnection>>,
}

struct CheckedConnection {
    login_id: String,
    bearer: Bearer,
    at: Instant,
    route: ToolRoute,
}

/// The way from Notion to our tools, as it was found before a turn.
#[derive(Clone)]
pub struct ToolRoute {
    pub connection: McpConnection,
    public_url: Url,
    /// Why this machine got no answer there. Some cannot reach their own URL, though Notion can.
    silence: Option<String>,
}

impl Connector {
    pub fn new(
        services: Arc<Services>,
        tunnel: Arc<Tunnel>,
        bearer: Bearer,
        local_url: Option<Url>,
    ) -> Self {
        Self { services, tunnel, bearer, local_url, last: tokio::sync::Mutex::default() }
    }

    /// Starts the tunnel if there is no public URL. `tell` takes what the user should know.
    pub(super) async fn route(
        &self,
        login: &LoggedIn,
        tunnel: Option<&TunnelRequest>,
        mut tell: impl FnMut(&str),
    ) -> Result<ToolRoute> {
        let public_url = self.public_url(tunnel).await.context(NOT_SENT)?;
        let mut server = McpServer::of(&self.services.settings, &self.bearer, public_url.clone())?;
        // A connection that `doctor` made before any plugin came has not seen the host's tool.
        server.tools_digest.push_str(" for a host");
        let registrations = Registrations::new(self.services.store.clone());
        let mut last = self.last.lock().await;
        // `logout` removes the connection from another process.
        let is_registered = registrations.has(login, &public_url).await?;
        let trusted = last.as_ref().filter(|last| {
            is_registered
                && last.login_id == login.id
                && last.bearer.accepts(server.bearer.expose_secret().as_bytes())
                && last.route.public_url == public_url
                && last.at.elapsed() < CONNECTION_TRUST
        });
        let trusted = trusted.map(|last| last.route.clone());
        // Before every turn, since a turn makes Notion send the token to that URL. One that gave
        // no answer a moment ago would only make each turn wait.
        let silence = match trusted.as_ref().and_then(|route| route.silence.clone()) {
            Some(silence) => Some(silence),
            None => self.prove(&public_url).await.context(NOT_SENT)?,
        };
        if trusted.is_none() {
            for report in registrations.retire(&*login.backend, Some(&public_url)).await? {
                tell(&report);
            }
        }
        if let Some(silence) = &silence
            && !login.backend.reaches(&server).await?
        {
            let was_reached = self.journal().fact(reached_name(&public_url)).await?.is_some();
            ensure!(!was_reached, "{NOT_SENT}: {silence}");
            tell(&format!("If Notion's calls fail, this may be why: this machine {silence}."));
        }
        if let Some(route @ ToolRoute { connection: McpConnection::Ready { .. }, .. }) = trusted {
            return Ok(ToolRoute { silence, ..route });
        }
        if silence.is_none() {
            self.journal().learn(reached_name(&public_url), String::new()).await?;
        }
        let connection = registrations.ensure(login, &server).await?;
        let route = ToolRoute { connection, public_url, silence };
        let login_id = login.id.clone();
        let bearer = Bearer(server.bearer);
        *last =
            Some(CheckedConnection { login_id, bearer, at: Instant::now(), route: route.clone() });
        Ok(route)
    }

    /// What to tell the user, if the route has broken since it was found.
    pub(super) async fn breakdown(&self, route: &ToolRoute) -> Option<String> {
        if route.silence.is_some() {
            return None;
        }
        let error = proof::check(&route.public_url, self.local_url.as_ref()?).await.err()?;
        Some(format!(
            "The way to your tools broke during this turn, so Notion's calls fail: {error}."
        ))
    }

    async fn public_url(&self, tunnel: Option<&TunnelRequest>) -> Result<Url> {
        match tunnel {
            Some(request) => self.tunnel.public_url(request.clone()).await,
            None => Ok(self.services.exposure.public_url().ok_or(Failure::NoPublicUrl)?),
        }
    }

    /// Fails if something else answers. Gives the reason if nothing does.
    async fn prove(&self, public_url: &Url) -> Result<Option<String>> {
        let local_url = self.local_url.as_ref().context("this server has no port")?;
        let Err(error) = proof::check(public_url, local_url).await else { return Ok(None) };
        Ok(Some(error.downcast::<NoAnswer>()?.to_string()))
    }

    fn journal(&self) -> Journal {
        Journal(self.services.store.clone())
    }
}

fn reached_name(url: &Url) -> String {
    format!("reached {url}")
}
