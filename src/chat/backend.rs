//! What chat needs from a remote AI, and the values that pass between them.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use secrecy::SecretString;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::mpsc;
use url::Url;

use super::Failure;
use crate::auth::Bearer;
use crate::config::{Settings, VERSION};
use crate::runtime::pin;
use crate::tools::TOOLS;

/// A remote AI that keeps conversations and calls our MCP server.
///
/// A turn is `prepare`, journal the ticket, then `send`. Dropping a `send` or `recover` future only
/// stops listening: the remote turn goes on until `stop`.
#[async_trait]
pub trait Backend: Send + Sync {
    /// Mints the ids of the turn after `previous`, or of a new conversation. Sends no message.
    ///
    /// The caller must be done with the previous turn: if it still holds the conversation, it is
    /// stopped.
    async fn prepare(
        &self,
        previous: Option<&Ticket>,
        choice: &ModelChoice,
    ) -> Result<Ticket, Failure>;

    /// Sends the message once and follows the turn to its end, reading it back if the stream is
    /// lost.
    async fn send(&self, ticket: &Ticket, message: &UserMessage, updates: &Updates) -> Ending;

    /// Follows a turn that may have been sent, replaying its reply from the start. Sends no
    /// message.
    async fn recover(&self, ticket: &Ticket, updates: &Updates) -> Ending;

    /// Stops this turn if it is running, and leaves any other alone.
    async fn stop(&self, ticket: &Ticket) -> Result<(), Failure>;

    /// The models to offer. `include_unlisted` adds those that the account was not told about.
    async fn models(&self, include_unlisted: bool) -> ModelList;

    /// Makes our MCP server callable. `fingerprint` is the one last returned in
    /// [`McpConnection::Ready`].
    async fn ensure_connection(
        &self,
        server: &McpServer,
        fingerprint: Option<&str>,
    ) -> Result<McpConnection, Failure>;

    /// Has the remote side call our server now. Gives `false` if it cannot be asked to.
    async fn reaches(&self, server: &McpServer) -> Result<bool, Failure>;

    /// Removes the connection that was made for a public URL.
    async fn remove_connection(&self, url: &Url) -> Result<Removal, Failure>;
}

/// Finds the back end of whoever is logged in now, so that a new login needs no restart. It blocks.
pub trait Logins: Send + Sync {
    fn current(&self, preferences: &Preferences) -> Result<LoggedIn, Failure>;
}

#[derive(Clone)]
pub struct LoggedIn {
    /// Changes with the credential and the workspace, and reveals neither.
    pub id: String,
    pub backend: Arc<dyn Backend>,
    pub secret: SecretString,
}

/// What one OpenCode start wants of a daemon that another program may have started.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Preferences {
    /// A digest of the token or account file that the owner was given in place of the stored login.
    pub login: Option<String>,
    pub space_id: Option<String>,
    pub default_model: Option<String>,
    pub include_unlisted: bool,
}

/// A back end's ids for one turn and its conversation. It holds no secret and no message text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Ticket(pub serde_json::Value);

/// `None` means the configured default model, or that model's default effort.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct ModelChoice {
    pub model: Option<String>,
    pub effort: Option<String>,
    /// Whether to ask for a model even though the account is not offered it.
    pub may_be_unlisted: bool,
}

#[derive(Clone, Debug, Default)]
pub struct UserMessage {
    pub text: String,
    pub attachments: Vec<AttachedFile>,
}

#[derive(Clone, Debug)]
pub struct AttachedFile {
    pub name: String,
    pub media_type: String,
    pub bytes: Bytes,
}

/// Where a back end reports progress. A full channel slows the read from the network; a closed one
/// is ignored.
pub type Updates = mpsc::Sender<Update>;

#[derive(Clone, Debug, PartialEq)]
pub enum Update {
    /// The back end learned an id: journal this ticket in place of the last.
    Ticket(Ticket),
    Text(TextEdit),
    /// Replaces any earlier usage of this turn.
    Usage(Usage),
    /// How many input tokens the model that ran can take.
    ContextLimit(u64),
    /// The model that ran, and the one asked for if that was another.
    Model {
        ran: String,
        instead_of: Option<String>,
    },
}

/// Cuts one block of the reply to `keep` bytes, then appends to it. The reply is its blocks in
/// rising order.
///
/// Text usually only grows, so `append` is just the new text, but Notion also rewrites what it has
/// said.
#[derive(Clone, Debug, PartialEq)]
pub struct TextEdit {
    pub block: usize,
    pub keep: usize,
    pub append: String,
}

impl TextEdit {
    /// The edit that turns `old` into `new`, if they differ.
    pub fn between(block: usize, old: &str, new: &str) -> Option<Self> {
        let shared = old.bytes().zip(new.bytes()).take_while(|(old, new)| old == new).count();
        let keep = new.floor_char_boundary(shared);
        (old != new).then(|| Self { block, keep, append: new[keep..].to_owned() })
    }

    pub fn apply(&self, text: &mut String) {
        text.truncate(self.keep);
        text.push_str(&self.append);
    }
}

/// Reported counters only: `None` is unknown, never zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    /// The last model call, which measures the context.
    pub last: Option<Counters>,
    /// All model calls of the turn.
    pub total: Option<Counters>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counters {
    /// Includes cache reads but not cache writes.
    pub input: u64,
    pub output: u64,
    pub cache_read: Option<u64>,
    pub cache_write: Option<u64>,
}

/// How a turn ended, and so what the journal may do next.
#[derive(Clone, Debug, PartialEq)]
pub enum Ending {
    Completed,
    /// The turn is over, and may have run tools.
    Failed(Failure),
    /// The message was not taken. This is the only ending after which it is safe to send it again.
    NotSent(Failure),
    /// The turn may be running or done: `recover` can tell later.
    Unknown(Failure),
}

#[derive(Clone, Debug, PartialEq)]
pub struct ModelList {
    pub models: Vec<Model>,
    /// The display name of what a turn runs when no model is chosen.
    pub default_name: String,
    pub default_efforts: Vec<String>,
    /// Why the list is the shipped one and not the account's.
    pub fallback: Option<Failure>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Model {
    /// The back end's own name for it, as in [`Update::Model`].
    pub id: String,
    /// The name that users type.
    pub key: String,
    pub name: String,
    pub efforts: Vec<String>,
    pub default_effort: Option<String>,
    /// Whether the account is offered this model, as far as is known.
    pub listed: bool,
    pub aliases: Vec<String>,
}

impl Model {
    pub fn label(&self) -> String {
        let caveat = if self.listed { "" } else { ", not offered to this account" };
        format!("{}{caveat}", self.name)
    }
}

#[derive(Clone, Debug)]
pub struct McpServer {
    pub public_url: Url,
    pub bearer: SecretString,
    /// Any text that changes when the tool list does.
    pub tools_digest: String,
}

impl McpServer {
    /// The daemon that these settings start, at this URL.
    pub fn of(settings: &Settings, bearer: &Bearer, public_url: Url) -> anyhow::Result<Self> {
        let names: Vec<_> = TOOLS.iter().map(|tool| tool.name).collect();
        let tools = json!([VERSION, pin(), names, settings.lsp != false, settings.approver]);
        let bearer = bearer.bound_to(&public_url, &settings.paths.state)?.0;
        Ok(Self { bearer, public_url, tools_digest: tools.to_string() })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum McpConnection {
    /// Store `fingerprint` for the next call.
    Ready { name: String, fingerprint: String },
    /// The back end cannot register a server, and ours is missing or hampered: show the user what
    /// to do by hand.
    Manual { name: String, instructions: String },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Removal {
    Removed,
    Absent,
    /// The back end cannot remove it, so the user must.
    ByHand {
        name: String,
    },
}
