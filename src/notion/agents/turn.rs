//! A turn's ids.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AgentsTurn {
    /// Stored with the message. There is no idempotency key, so this is how a lost send is found
    /// again.
    pub turn_id: String,
    /// Notion mints it, so the first turn learns it only from the reply.
    pub session_id: Option<String>,
}
