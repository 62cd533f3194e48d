//! Chat's operations on `/control`, and what its turns share.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, ensure};

use secrecy::SecretString;
use serde_json::Value;

use tokio_util::sync::{CancellationToken, DropGuard};

use super::desk::{Desks, HostReport};
use super::journal::Journal;
use super::picker::picker;
use super::{
    Connector, DEFAULT_MODEL_KEY, Failure, LoggedIn, Logins, Model, Preferences, TurnRequest,
};
use crate::engine::Engine;
use crate::refusal::Refusal;
use crate::tasks::{blocking, lock};

use crate::scope::Id;

/// A message typed straight after Esc may overtake the closing of the last turn's connection.
const CLOSE_DELAY: Duration = Duration::from_secs(1);

pub struct Chat {
    pub(super) engine: Arc<Engine>,
    pub(super) journal: Journal,
    pub(super) desks: Desks,
    logins: Arc<dyn Logins>,
    /// Kept out of cards, as is the login's own secret.
    pub(super) secrets: Vec<SecretString>,
    pub(super) connector: Connector,
    sessions: Mutex<HashMap<Id, SessionHolder>>,
    /// As last listed, for their names.
    models: Mutex<Vec<Model>>,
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
        connector: Connector,
        secrets: Vec<SecretString>,
    ) -> Arc<Self> {
        Arc::new(Self {
            journal: Journal(engine.services.store.clone()),
            engine,
            desks: Desks::default(),
            logins,
            secrets,
            connector,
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
