//! Notion's official Agents API, used with a personal access token.

mod api;
mod connections;
mod follow;
mod reply;
mod turn;

use async_trait::async_trait;
use reqwest::multipart::Form;
use secrecy::SecretString;
use serde_json::{Value, json};
use url::Url;

use self::api::{AGENT, AgentsApi, is_running};
use self::follow::EventFollower;
use self::turn::AgentsTurn;
use super::attachment::{self, Upload};
use super::retry::Retry;
use super::{Lenient, Profile, from_ticket, http, new_id, to_ticket};
use crate::chat::{
    Backend, Ending, Failure, McpConnection, McpServer, ModelChoice, ModelList, Removal, Ticket,
    Updates, UserMessage,
};
use crate::config::NotionSettings;

/// Notion's cap on a message, in UTF-16 units.
const MAX_MESSAGE_UNITS: usize = 10_000;
const MAX_FILES: usize = 100;

pub struct AgentsBackend {
    api: AgentsApi,
    default_model: Option<String>,
}

impl AgentsBackend {
    pub fn new(settings: &NotionSettings, token: SecretString) -> Result<Self, Failure> {
        let default_model = settings.default_model.clone().filter(|model| !model.trim().is_empty());
        Ok(Self { api: AgentsApi::new(settings, token)?, default_model })
    }

    pub async fn login(&self) -> Result<Profile, Failure> {
        let user = self.api.get(&["users", "me"]).await?;
        self.agent().await?;
        Ok(Profile {
            user_name: user["name"].text().replace(char::is_control, " "),
            workspaces: Vec::new(),
        })
    }

    async fn agent(&self) -> Result<Value, Failure> {
        self.api.get(&["agents", AGENT]).await.map_err(|failure| match failure {
            Failure::Rejected { status: 404, .. } => Failure::Settings(
                "This token cannot reach Notion AI, as a connection's token cannot. Run \
                 `notioncode login` with a personal access token."
                    .into(),
            ),
            failure => failure,
        })
    }

    /// An error here comes before the message leaves.
    async fn run(
        &self,
        ticket: &Ticket,
        message: &UserMessage,
        updates: &Updates,
    ) -> Result<Ending, Failure> {
        let turn: AgentsTurn = from_ticket(ticket)?;
        let (text, overflow) = attachment::fit(&message.text, MAX_MESSAGE_UNITS);
        let mut body = json!({"message": text, "metadata": {"turn_id": turn.turn_id}});
        match &turn.session_id {
            Some(id) => body["session_id"] = json!(id),
            None => body["agent_id"] = json!(AGENT),
        }
        let mut attachments = Vec::new();
        for upload in Upload::check_all(overflow.iter().chain(&message.attachments), MAX_FILES)? {
            attachments.push(self.upload(&upload).await.map_err(|failure| upload.blame(failure))?);
        }
        if !attachments.is_empty() {
            body["attachments"] = attachments.into();
        }
        let follower = EventFollower::new(&self.api, turn, updates);
        Ok(match self.api.stream(Retry::WhileLimited, &body).await {
            Ok(response) => follower.follow(Some(response)).await,
            Err(Failure::Rejected { status: 409, .. }) => Ending::NotSent(Failure::Busy),
            Err(failure) => match http::refused_send(failure) {
                Some(ending) => ending,
                None => follower.follow(None).await,
            },
        })
    }

    async fn upload(&self, upload: &Upload<'_>) -> Result<Value, Failure> {
        let description =
            json!({"filename": upload.stored_name, "content_type": upload.media_type});
        let create = || self.api.post(&["file_uploads"]).json(&description);
        let created = self.api.write(Retry::WhileLimited, create).await?;
        let id = created["id"].text();
        let form = || Form::new().part("file", upload.part());
        let send = || self.api.post(&["file_uploads", id, "send"]).multipart(form());
        let sent = self.api.write(Retry::WhileLimited, send).await?;
        if sent["status"] != "uploaded" {
            return Err(upload.failed("Notion did not store it"));
        }
        Ok(json!({
            "type": "file_upload", "file_upload": {"id": id}, "name": upload.attachment.name,
        }))
    }
}

#[async_trait]
impl Backend for AgentsBackend {
    async fn prepare(
        &self,
        previous: Option<&Ticket>,
        choice: &ModelChoice,
    ) -> Result<Ticket, Failure> {
        if let Some(model) = choice.model.as_ref().or(self.default_model.as_ref()) {
            let reason = "an access token runs the model set in Notion, so pick `notion-ai/chat` \
                and set no default";
            return Err(Failure::Model { model: model.clone(), reason: reason.into() });
        }
        let mut session_id = None;
        if let Some(previous) = previous {
            session_id = self.api.session_of(&from_ticket(previous)?).await?;
        }
        if let Some(id) = &session_id {
            let mut session = self.api.session(id).await?;
            if is_running(&session["status"]) {
                self.stop(previous.expect("a session comes from the previous turn")).await?;
                session = self.api.session(id).await?;
            }
            match session["status"].text() {
                "terminated" => return Err(Failure::ConversationGone),
                _ if is_running(&session["status"]) => return Err(Failure::Busy),
                _ => {}
            }
        }
        Ok(to_ticket(&AgentsTurn { turn_id: new_id(), session_id }))
    }

    async fn send(&self, ticket: &Ticket, message: &UserMessage, updates: &Updates) -> Ending {
        self.run(ticket, message, updates).await.unwrap_or_else(Ending::NotSent)
    }

    async fn recover(&self, ticket: &Ticket, updates: &Updates) -> Ending {
        match from_ticket(ticket) {
            Ok(turn) => EventFollower::new(&self.api, turn, updates).follow(None).await,
            Err(failure) => Ending::Unknown(failure),
        }
    }

    async fn stop(&self, ticket: &Ticket) -> Result<(), Failure> {
        self.api.cancel(&from_ticket(ticket)?).await
    }

    async fn models(&self, _include_unlisted: bool) -> ModelList {
        ModelList {
            models: Vec::new(),
            default_name: "the model set in Notion".into(),
            default_efforts: Vec::new(),
            fallback: None,
        }
    }

    async fn ensure_connection(
        &self,
        server: &McpServer,
        _fingerprint: Option<&str>,
    ) -> Result<McpConnection, Failure> {
        Ok(connections::judge(&self.agent().await?, &server.public_url, &self.api.http))
    }

    async fn reaches(&self, _server: &McpServer) -> Result<bool, Failure> {
        Ok(false)
    }

    async fn remove_connection(&self, url: &Url) -> Result<Removal, Failure> {
        Ok(match connections::find(&self.agent().await?, url) {
            Some(entry) => Removal::ByHand { name: self.api.http.detail(entry["name"].text()) },
            None => Removal::Absent,
        })
    }
}
