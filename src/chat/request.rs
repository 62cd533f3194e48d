//! What the plugin sends to start a turn.

use serde::{Deserialize, Serialize};

use super::Preferences;
use super::host_message::HostMessage;
use super::instructions::HostInstructions;
use super::setup::HostSetup;
use crate::scope::Id;
use crate::tunnel::TunnelRequest;

/// The host's agents that ask for a summary of the session.
const SUMMARIZERS: [&str; 2] = ["compaction", "summary"];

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
    /// The session as another provider would get it. Without `instructions`, only the new
    /// messages. A repeat need not bring any.
    #[serde(default)]
    pub messages: Vec<HostMessage>,
    pub instructions: Option<HostInstructions>,
    #[serde(default)]
    pub preferences: Preferences,
    /// How to get a public URL, for a daemon that has none.
    pub tunnel: Option<TunnelRequest>,
}

impl TurnRequest {
    /// Whether Notion can have the host run this tool of its own.
    pub(super) fn offers(&self, tool: &str) -> bool {
        self.host.relayed_tools().any(|offered| offered.name == tool)
    }

    pub(super) fn is_for_summary(&self) -> bool {
        SUMMARIZERS.contains(&self.agent.as_str())
    }
}
