//! Chat's operations on `/control`, and what its turns share.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use secrecy::SecretString;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use tokio_util::sync::{CancellationToken, DropGuard};
use url::Url;

use super::desk::{Desks, HostReport};
use super::journal::Journal;
use super::picker::picker;
use super::prompt::UserMessage;
use super::setup::HostSetup;
use super::{
    DEFAULT_MODEL_KEY, Failure, LoggedIn, Logins, McpConnection, McpServer, Model, Preferences,
};
use crate::auth::proof;
use crate::engine::Engine;
use crate::refusal::Refusal;
use crate::tasks::{blocking, lock};

use crate::scope::Id;

/// The user may remove the connection in Notion, but looking before every turn would delay each by
/// four requests.
const CONNECTION_TRUST: Duration = Duration::from_secs(300);
/// A message typed straight after Esc may overtake the closing of the last turn's connection.
const CLOSE_DELAY: Duration = Duration::from_secs(1);

pub struct Chat {
    pub(super) engine: Arc<Engine>,
    pub(super) journal: Journal,
    pub(super) desks: Desks,
    logins: Arc<dyn Logins>,
    /// Kept out of cards, as is the login's own secret.
    pub(super) secrets: Vec<SecretString>,
    server: Result<McpServer, Failure>,
    /// Where the public URL must lead.
    local_url: Option<Url>,
    /// Held during a check, so that racing turns make one.
    connection: tokio::sync::Mutex<Option<CheckedConnection>>,
    sessions: Mutex<HashMap<Id, SessionHolder>>,
    /// As last listed, for their names.
    models: Mutex<Vec<Model>>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct TurnRequest {
    pub owner_id: Id,
    pub env_id: Id,
    pub session_id: Id,
    pub message_id: Id,
    pub agent: String,
    /// A key of the picker.
    pub model: String,
    pub effort: Option<String>,
    #[serde(default)]
    pub host: Box<HostSetup>,
    /// Those queued up to `message_id`. A repeat need not bring them.
    #[serde(default)]
    pub messages: Vec<UserMessage>,
    /// Whether the host shows earlier replies in this session.
    #[serde(default)]
    pub has_history: bool,
    #[serde(default)]
    pub preferences: Preferences,
}

struct CheckedConnection {
    login_id: String,
    at: Instant,
    connection: McpConnection,
}

#[derive(Clone)]
struct SessionHolder {
    /// Cancelled once the host stops listening.
    left: CancellationToken,
    done: CancellationToken,
}

/// One turn's hold on its session.
pub(super) struct SessionHold<'a> {
    chat: &'a Chat,
    session_id: Id,
    _done: DropGuard,
}

impl Chat {
    pub fn new(
        engine: Arc<Engine>,
        logins: Arc<dyn Logins>,
        server: Result<McpServer, Failure>,
        local_url: Option<Url>,
        secrets: Vec<SecretString>,
    ) -> Arc<Self> {
        Arc::new(Self {
            journal: Journal(engine.services.store.clone()),
            engine,
            desks: Desks::default(),
            logins,
            secrets,
            server,
            local_url,
            connection: tokio::sync::Mutex::default(),
            sessions: Mutex::default(),
            models: Mutex::default(),
        })
    }

    /// The models, as OpenCode's provider configuration lists them.
    pub async fn models(&self, preferences: &Preferences) -> Result<Value> {
        let login = self.login(preferences).await?;
        let models = login.backend.models(preferences.include_unlisted).await;
        if let Some(failure) = &models.fallback {
            tracing::warn!("listing the shipped models: {failure}");
        }
        let mut limits = HashMap::new();
        for key in models.models.iter().map(|model| model.key.as_str()).chain([DEFAULT_MODEL_KEY]) {
            let limit = self.journal.fact(limit_name(key, preferences)).await?;
            if let Some(limit) = limit.and_then(|limit| limit.parse::<u64>().ok()) {
                limits.insert(key, limit);
            }
        }
        lock(&self.models).clone_from(&models.models);
        Ok(picker(&models, |key| limits.get(key).copied()))
    }

    pub async fn report(&self, report: HostReport) -> Result<(), Refusal> {
        self.desks.take(&self.engine, report).await
    }

    pub(super) async fn login(&self, preferences: &Preferences) -> Result<LoggedIn, Failure> {
        let logins = self.logins.clone();
        let preferences = preferences.clone();
        blocking(move || logins.current(&preferences)).await
    }

    /// Waits for a turn that is being stopped, and refuses to join one that is running.
    pub(super) async fn hold(
        &self,
        session_id: &Id,
        left: &CancellationToken,
    ) -> Result<SessionHold<'_>> {
        let ours = SessionHolder { left: left.clone(), done: CancellationToken::new() };
        loop {
            let holder = lock(&self.sessions)
                .entry(session_id.clone())
                .or_insert_with(|| ours.clone())
                .clone();
            if holder.done == ours.done {
                return Ok(SessionHold {
                    chat: self,
                    session_id: session_id.clone(),
                    _done: ours.done.drop_guard(),
                });
            }
            let has_left = tokio::time::timeout(CLOSE_DELAY, holder.left.cancelled()).await.is_ok();
            ensure!(
                has_left,
                "Another OpenCode window is running a turn in this session, so your message was \
                 not sent. Wait for it, stop it there, or start a new session."
            );
            holder.done.cancelled().await;
        }
    }

    pub(super) async fn connection(&self, login: &LoggedIn) -> Result<McpConnection> {
        let server = self.server.as_ref().map_err(Failure::clone)?;
        let mut last = self.connection.lock().await;
        if let Some(last) = &*last
            && matches!(last.connection, McpConnection::Ready { .. })
            && last.login_id == login.id
            && last.at.elapsed() < CONNECTION_TRUST
        {
            return Ok(last.connection.clone());
        }
        // Even for a connection that Notion already has: a turn makes it send the token to that
        // URL.
        let local_url = self
            .local_url
            .as_ref()
            .context("This server has no port at which Notion could call it.")?;
        match proof::check(&server.public_url, local_url).await {
            Err(error) if error.is::<proof::NoAnswer>() => {
                tracing::warn!("{error}; Notion will try it all the same")
            }
            outcome => outcome.context("Nothing was sent to Notion")?,
        }
        let name = format!("connection {} {}", login.id, server.public_url);
        let known = self.journal.fact(name.clone()).await?;
        let connection = login.backend.ensure_connection(server, known.as_deref()).await?;
        if let McpConnection::Ready { fingerprint, .. } = &connection {
            self.journal.learn(name, fingerprint.clone()).await?;
        }
        *last = Some(CheckedConnection {
            login_id: login.id.clone(),
            at: Instant::now(),
            connection: connection.clone(),
        });
        Ok(connection)
    }

    pub(super) async fn learn_limit(&self, request: &TurnRequest, limit: u64) -> Result<()> {
        self.journal
            .learn(limit_name(&request.model, &request.preferences), limit.to_string())
            .await
    }

    pub(super) fn model_name(&self, id: &str) -> String {
        lock(&self.models)
            .iter()
            .find(|model| model.id == id)
            .map_or(id, |model| &model.name)
            .to_owned()
    }
}

impl Drop for SessionHold<'_> {
    fn drop(&mut self) {
        lock(&self.chat.sessions).remove(&self.session_id);
    }
}

fn limit_name(key: &str, preferences: &Preferences) -> String {
    match &preferences.default_model {
        Some(model) if key == DEFAULT_MODEL_KEY => format!("limit {model}"),
        _ => format!("limit {key}"),
    }
}
