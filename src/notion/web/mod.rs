//! The private API of Notion's web app, used with the `token_v2` cookie.

mod api;
mod conclusion;
mod membership;
mod module;
mod patch;
mod readback;
mod step;
mod transcript;
mod turn;
mod upload;
mod workspace;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::StreamExt;
use secrecy::SecretString;
use serde_json::json;
use tokio::sync::{Mutex, OnceCell};
use url::Url;

use self::api::{Space, WebApi};
use self::conclusion::Conclusion;
use self::membership::Membership;
use self::transcript::Transcript;
use self::turn::WebTurn;
use super::attachment::{self, Upload};
use super::catalog::{ModelCatalog, Selection};
use super::{Profile, forward, from_ticket, http, to_ticket};
use crate::chat::{
    Backend, Ending, Failure, McpConnection, McpServer, ModelChoice, ModelList, Removal, Ticket,
    Updates, UserMessage,
};
use crate::config::NotionSettings;
use crate::tasks::blocking_if_large;

/// OpenCode shows nothing until it has the models, so a slow Notion gets the shipped list instead.
const MODELS_TIMEOUT: Duration = Duration::from_secs(8);
/// Notion's own app attaches no more to a message.
const MAX_FILES: usize = 19;
/// Notion has been seen to refuse a request of about 600 KB.
const MAX_MESSAGE_UNITS: usize = 400_000;

pub struct WebBackend {
    api: WebApi,
    space_id: Option<String>,
    default_model: Option<String>,
    enable_computer: bool,
    membership: OnceCell<Membership>,
    /// The account's list as last fetched, so that a turn does not wait for it.
    catalog: Mutex<Option<Arc<ModelCatalog>>>,
    /// Linking a connection rewrites a list, so two at once could lose one.
    connecting: Mutex<()>,
}

impl WebBackend {
    pub fn new(
        settings: &NotionSettings,
        cookie: SecretString,
        space_id: Option<String>,
    ) -> Result<Self, Failure> {
        Ok(Self {
            api: WebApi::new(settings, cookie)?,
            space_id,
            default_model: settings.default_model.clone(),
            enable_computer: settings.enable_computer,
            membership: OnceCell::new(),
            catalog: Mutex::default(),
            connecting: Mutex::default(),
        })
    }

    pub async fn login(&self) -> Result<Profile, Failure> {
        let (user, workspaces) = workspace::discover(&self.api).await?;
        Ok(Profile { user_name: user.name, workspaces })
    }

    async fn space(&self) -> Result<Space<'_>, Failure> {
        let membership = self
            .membership
            .get_or_try_init(|| workspace::identify(&self.api, self.space_id.as_deref()))
            .await?;
        Ok(Space { api: &self.api, membership })
    }

    async fn resume(&self, ticket: &Ticket) -> Result<(Space<'_>, WebTurn), Failure> {
        let turn = from_ticket::<WebTurn>(ticket)?;
        let space = self.space().await?;
        if turn.conversation.space_id == space.id() {
            Ok((space, turn))
        } else {
            Err(Failure::OtherAccount)
        }
    }

    async fn fetch_catalog(&self) -> Result<Arc<ModelCatalog>, Failure> {
        let space = self.space().await?;
        let reply = space.read("getAvailableModels", &json!({"spaceId": space.id()})).await?;
        let catalog = Arc::new(ModelCatalog::live(&reply)?);
        *self.catalog.lock().await = Some(catalog.clone());
        Ok(catalog)
    }

    async fn select(&self, choice: &ModelChoice) -> Result<Selection, Failure> {
        let select = |catalog: &ModelCatalog| catalog.select(choice, self.default_model.as_deref());
        let cached = self.catalog.lock().await.clone();
        if let Some(Ok(selection)) = cached.as_deref().map(select) {
            return Ok(selection);
        }
        // Before a refusal too, since the account may have gained the model.
        match self.fetch_catalog().await.ok().or(cached) {
            Some(catalog) => select(&catalog),
            None => select(&ModelCatalog::shipped()),
        }
    }

    /// An error here comes before the message leaves.
    async fn run(
        &self,
        ticket: &Ticket,
        message: &UserMessage,
        updates: &Updates,
    ) -> Result<Ending, Failure> {
        let (space, turn) = self.resume(ticket).await?;
        let (text, overflow) = attachment::fit(&message.text, MAX_MESSAGE_UNITS);
        let uploads = Upload::check_all(overflow.iter().chain(&message.attachments), MAX_FILES)?;
        let attachments = upload::attach(space, &turn, uploads).await?;
        let body = turn.request(space.membership, &text, attachments);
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
            let read;
            (transcript, read) = match line {
                Ok(line) => read_line(transcript, line).await,
                Err(failure) => (transcript, Err(failure)),
            };
            match read {
                Ok(()) => forward(transcript.take_updates(), updates).await,
                Err(failure @ Failure::TooLarge { .. }) => return Ok(Ending::Failed(failure)),
                Err(_) => break,
            }
        }
        Ok(match transcript.outcome() {
            Conclusion::Incomplete if is_empty => {
                readback::after_silence(space, &turn, transcript, updates).await
            }
            Conclusion::Incomplete => readback::follow(space, &turn, transcript, updates).await,
            outcome => {
                forward(transcript.usage_updates(), updates).await;
                outcome.ending(&self.api.http)
            }
        })
    }
}

/// Takes the transcript and gives it back, since a long line is read on another OS thread.
async fn read_line(mut transcript: Transcript, line: Bytes) -> (Transcript, Result<(), Failure>) {
    blocking_if_large(line.len(), move || {
        let read = transcript.read_line(&line);
        (transcript, read)
    })
    .await
}

#[async_trait]
impl Backend for WebBackend {
    async fn prepare(
        &self,
        previous: Option<&Ticket>,
        choice: &ModelChoice,
    ) -> Result<Ticket, Failure> {
        let space = self.space().await?;
        let selection = self.select(choice).await?;
        let Some(previous) = previous else {
            return Ok(to_ticket(&WebTurn::first(space.id(), selection, self.enable_computer)));
        };
        let (_, previous) = self.resume(previous).await?;
        let thread = readback::StoredThread::read(space, &previous).await?;
        thread.release(space, &previous).await?;
        Ok(to_ticket(&previous.next(&thread.messages, selection)))
    }

    async fn send(&self, ticket: &Ticket, message: &UserMessage, updates: &Updates) -> Ending {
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

    async fn models(&self, include_unlisted: bool) -> ModelList {
        let fetched = tokio::time::timeout(MODELS_TIMEOUT, self.fetch_catalog()).await;
        let too_slow =
            |_| Err(Failure::Unavailable { detail: "the list of models took too long".into() });
        let (catalog, fallback) = match fetched.unwrap_or_else(too_slow) {
            Ok(catalog) => (catalog, None),
            Err(failure) => (Arc::new(ModelCatalog::shipped()), Some(failure)),
        };
        let default = catalog.find(self.default_model.as_deref());
        let default_name = match default {
            Ok(Some(model)) => model.label(),
            Ok(None) => "the workspace's choice".into(),
            Err(_) => {
                format!("{} (not available)", self.default_model.as_deref().unwrap_or_default())
            }
        };
        let default_efforts = default.ok().flatten().map(|model| model.efforts.clone());
        ModelList {
            models: catalog.offered(include_unlisted),
            default_name,
            default_efforts: default_efforts.unwrap_or_default(),
            fallback,
        }
    }

    async fn ensure_connection(
        &self,
        server: &McpServer,
        fingerprint: Option<&str>,
    ) -> Result<McpConnection, Failure> {
        let _connecting = self.connecting.lock().await;
        module::ensure(self.space().await?, server, fingerprint).await
    }

    async fn reaches(&self, server: &McpServer) -> Result<bool, Failure> {
        module::validate(self.space().await?, server, "connect").await?;
        Ok(true)
    }

    async fn remove_connection(&self, url: &Url) -> Result<Removal, Failure> {
        let _connecting = self.connecting.lock().await;
        module::remove(self.space().await?, url).await
    }
}
