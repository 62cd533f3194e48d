//! The private API of Notion's web app, used with the `token_v2` cookie.

mod api;
mod module;
mod patch;
mod readback;
mod transcript;
mod turn;
mod upload;
mod workspace;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::StreamExt;
use secrecy::SecretString;
use serde_json::json;
use tokio::sync::{Mutex, OnceCell};

use self::api::{Api, Space};
use self::transcript::{Outcome, Transcript};
use self::turn::Turn;
use self::workspace::Identity;
use super::catalog::Catalog;
use super::{Login, Settings, forward, from_ticket, http, to_ticket};
use crate::chat::{
    Backend, Connection, Ending, Failure, McpServer, Message, ModelChoice, Models, Ticket, Updates,
};

pub use self::workspace::Workspace;

/// OpenCode shows nothing until it has the models, so a slow Notion gets the shipped list instead.
const MODELS_TIMEOUT: Duration = Duration::from_secs(8);

pub struct Web {
    api: Api,
    space_id: Option<String>,
    default_model: Option<String>,
    enable_computer: bool,
    identity: OnceCell<Identity>,
    /// The account's list as last fetched, so that a turn does not wait for it.
    catalog: Mutex<Option<Arc<Catalog>>>,
    /// Linking a connection rewrites a list, so two at once could lose one.
    connecting: Mutex<()>,
}

impl Web {
    pub fn new(
        settings: &Settings,
        cookie: SecretString,
        space_id: Option<String>,
    ) -> Result<Self, Failure> {
        Ok(Self {
            api: Api::new(settings, cookie)?,
            space_id,
            default_model: settings.default_model.clone(),
            enable_computer: settings.enable_computer,
            identity: OnceCell::new(),
            catalog: Mutex::default(),
            connecting: Mutex::default(),
        })
    }

    pub async fn login(&self) -> Result<Login, Failure> {
        let (user, workspaces) = workspace::discover(&self.api).await?;
        Ok(Login { user_name: user.name, workspaces })
    }

    async fn space(&self) -> Result<Space<'_>, Failure> {
        let identity = self
            .identity
            .get_or_try_init(|| Identity::find(&self.api, self.space_id.as_deref()))
            .await?;
        Ok(Space { api: &self.api, identity })
    }

    async fn resume(&self, ticket: &Ticket) -> Result<(Space<'_>, Turn), Failure> {
        let (turn, space) = (from_ticket::<Turn>(ticket)?, self.space().await?);
        if turn.conversation.space_id == space.id() {
            Ok((space, turn))
        } else {
            Err(Failure::OtherAccount)
        }
    }

    async fn fetch_catalog(&self) -> Result<Arc<Catalog>, Failure> {
        let space = self.space().await?;
        let catalog = Arc::new(Catalog::live(
            &space.read("getAvailableModels", &json!({"spaceId": space.id()})).await?,
        )?);
        *self.catalog.lock().await = Some(catalog.clone());
        Ok(catalog)
    }

    /// An error here comes before the message leaves.
    async fn run(
        &self,
        ticket: &Ticket,
        message: &Message,
        updates: &Updates,
    ) -> Result<Ending, Failure> {
        let (space, turn) = self.resume(ticket).await?;
        let attachments = upload::attach(space, &turn, &message.attachments).await?;
        let body = turn.request(space.identity, &message.text, attachments);
        let mut transcript = Transcript::new(&turn);
        let response = match space.infer(&body).await.map_err(http::refused_send) {
            Ok(response) => response,
            Err(Some(ending)) => return Ok(ending),
            Err(None) => return Ok(readback::follow(space, &turn, transcript, updates).await),
        };
        let mut lines = pin!(http::lines(response.bytes_stream()));
        let mut is_empty = true;
        while let Some(line) = lines.next().await {
            is_empty = false;
            match line.and_then(|line| transcript.read_line(&line)) {
                Ok(()) => forward(transcript.take_updates(), updates).await,
                Err(failure @ Failure::TooLarge { .. }) => return Ok(Ending::Failed(failure)),
                Err(_) => break,
            }
        }
        Ok(match transcript.outcome() {
            Outcome::Incomplete if is_empty => {
                readback::after_silence(space, &turn, transcript, updates).await
            }
            Outcome::Incomplete => readback::follow(space, &turn, transcript, updates).await,
            outcome => {
                forward(transcript.usage_updates(), updates).await;
                outcome.ending(&self.api.http)
            }
        })
    }
}

#[async_trait]
impl Backend for Web {
    async fn prepare(
        &self,
        previous: Option<&Ticket>,
        choice: &ModelChoice,
    ) -> Result<Ticket, Failure> {
        let space = self.space().await?;
        let cached = self.catalog.lock().await.clone();
        let catalog = match cached {
            Some(catalog) => catalog,
            None => self.fetch_catalog().await.unwrap_or_else(|_| Arc::new(Catalog::shipped())),
        };
        let selection = catalog.select(choice, self.default_model.as_deref())?;
        let Some(previous) = previous else {
            return Ok(to_ticket(&Turn::first(space.id(), selection, self.enable_computer)));
        };
        let (_, previous) = self.resume(previous).await?;
        let thread = readback::Thread::read(space, &previous).await?;
        thread.release(space, &previous).await?;
        Ok(to_ticket(&previous.next(&thread.messages, selection)))
    }

    async fn send(&self, ticket: &Ticket, message: &Message, updates: &Updates) -> Ending {
        self.run(ticket, message, updates).await.unwrap_or_else(Ending::NotSent)
    }

    async fn recover(&self, ticket: &Ticket, updates: &Updates) -> Ending {
        match self.resume(ticket).await {
            Ok((space, turn)) => {
                readback::follow(space, &turn, Transcript::new(&turn), updates).await
            }
            Err(failure) => Ending::Unknown(failure),
        }
    }

    async fn stop(&self, ticket: &Ticket) -> Result<(), Failure> {
        let (space, turn) = self.resume(ticket).await?;
        readback::stop(space, &turn).await
    }

    async fn models(&self, include_unlisted: bool) -> Models {
        let fetched = tokio::time::timeout(MODELS_TIMEOUT, self.fetch_catalog()).await;
        let too_slow =
            |_| Err(Failure::Unavailable { detail: "the list of models took too long".into() });
        let (catalog, fallback) = match fetched.unwrap_or_else(too_slow) {
            Ok(catalog) => (catalog, None),
            Err(failure) => (Arc::new(Catalog::shipped()), Some(failure)),
        };
        let default_name = match catalog.find(self.default_model.as_deref()) {
            Ok(Some(model)) => model.name.clone(),
            Ok(None) => "the workspace's choice".into(),
            Err(_) => {
                format!("{} (not available)", self.default_model.as_deref().unwrap_or_default())
            }
        };
        let models = catalog
            .models
            .iter()
            .filter(|model| model.listed || include_unlisted)
            .cloned()
            .collect();
        Models { models, default_name, fallback }
    }

    async fn ensure_connection(
        &self,
        server: &McpServer,
        fingerprint: Option<&str>,
    ) -> Result<Connection, Failure> {
        let _connecting = self.connecting.lock().await;
        module::ensure(self.space().await?, server, fingerprint).await
    }
}
