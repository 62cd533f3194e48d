//! How both back ends hand tickets and updates to chat.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::chat::{Failure, Ticket, Update, Updates};

pub fn to_ticket(turn: &impl Serialize) -> Ticket {
    Ticket(json!(turn))
}

/// The two back ends' tickets have different required fields, so neither reads the other's.
pub fn from_ticket<Ids: DeserializeOwned>(ticket: &Ticket) -> Result<Ids, Failure> {
    Deserialize::deserialize(&ticket.0).map_err(|_| Failure::OtherAccount)
}

pub fn new_id() -> String {
    uuid::Uuid::new_v4().to_string()
}

pub async fn forward(batch: impl IntoIterator<Item = Update>, updates: &Updates) {
    for update in batch {
        // A listener that has left ends the turn by dropping our future, not through this channel.
        let _ = updates.send(update).await;
    }
}
