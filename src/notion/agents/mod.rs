//! Notion's official Agents API, used with a personal access token.

mod api;
mod follow;
mod reply;
mod turn;

use async_trait::async_trait;
use reqwest::multipart::Form;
use secrecy::SecretString;
use serde_json::{Value, json};

use self::api::{AGENT, AgentsApi, is_running};
use self::follow::EventFollower;
use self::turn::AgentsTurn;
use super::attachment::Upload;
use super::{Lenient, Profile, connection, from_ticket, http, new_id, to_ticket};
use crate::chat::{
    AttachedFile, Backend, Ending, Failure, McpConnection, McpServer, Message, ModelChoice,
    ModelList, Ticket, Updates,
};
use crate::config::NotionSettings;

/// Notion's cap on a message, in UTF-16 units.
const MAX_MESSAGE_UNITS: usize = 10_000;
const OVERFLOW_NAME: &str = "message.txt";
const OVERFLOW_NOTE: &str =
    "\n\n[This message is cut here. Read all of it in the attached message.txt before you act.]";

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
        message: &Message,
        updates: &Updates,
    ) -> Result<Ending, Failure> {
        let turn: AgentsTurn = from_ticket(ticket)?;
        let (text, overflow) = fit(&message.text);
        let mut body = json!({"message": text, "metadata": {"turn_id": turn.turn_id}});
        match &turn.session_id {
            Some(id) => body["session_id"] = json!(id),
            None => body["agent_id"] = json!(AGENT),
        }
        let mut attachments = Vec::new();
        for upload in Upload::check_all(message.attachments.iter().chain(&overflow))? {
            attachments.push(self.upload(&upload).await?);
        }
        if !attachments.is_empty() {
            body["attachments"] = attachments.into();
        }
        let follower = EventFollower::new(&self.api, turn, updates);
        Ok(match self.api.stream(&body).await {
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
        let created =
            self.api.http.write(self.api.post(&["file_uploads"]).json(&description)).await?;
        let id = created["id"].text();
        let form = Form::new().part("file", upload.part());
        let request = self.api.post(&["file_uploads", id, "send"]).multipart(form);
        let sent = self.api.http.write(request).await?;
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

    async fn send(&self, ticket: &Ticket, message: &Message, updates: &Updates) -> Ending {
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
            fallback: None,
        }
    }

    async fn ensure_connection(
        &self,
        server: &McpServer,
        _fingerprint: Option<&str>,
    ) -> Result<McpConnection, Failure> {
        let agent = self.agent().await?;
        let url = &server.public_url;
        let name = connection::name(server);
        let is_ours = |entry: &&Value| {
            let host = entry["account"]["server_host"].as_str();
            entry["type"] == "custom_mcp_server"
                && (entry["name"] == *name
                    || host == url.host_str()
                    || host == Some(url.authority()))
        };
        if let Some(entry) = agent["connections"].items().iter().find(is_ours) {
            return Ok(McpConnection::Ready {
                name: entry["name"].as_str().unwrap_or(&name).into(),
                fingerprint: String::new(),
            });
        }
        let instructions = format!(
            "Notion's official API cannot add a connection. In Notion AI's settings, add a \
             custom MCP server:\n  Name: {name}\n  URL: {url}\n  Bearer token: \
             OPENCODE_MCP_TOKEN, or the file `mcp-token` in the state directory\nThen let its \
             read and write tools run automatically."
        );
        Ok(McpConnection::Manual { name, instructions })
    }
}

/// A message over the cap keeps its start, and travels whole as a file.
fn fit(text: &str) -> (String, Option<AttachedFile>) {
    if text.encode_utf16().nth(MAX_MESSAGE_UNITS).is_none() {
        return (text.into(), None);
    }
    // No character has more UTF-16 units than bytes.
    let start = &text[..text.floor_char_boundary(MAX_MESSAGE_UNITS - OVERFLOW_NOTE.len())];
    let file = AttachedFile {
        name: OVERFLOW_NAME.into(),
        media_type: "text/plain".into(),
        bytes: text.to_owned().into(),
    };
    (format!("{start}{OVERFLOW_NOTE}"), Some(file))
}
