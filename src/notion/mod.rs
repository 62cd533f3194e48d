//! Notion's two APIs as chat back ends, and the account behind them. `docs/notion.md` describes both.

mod account;
mod accounts;
mod agents;
mod attachment;
mod catalog;
mod connection;
mod doctor;
mod http;
mod public_text;
mod web;

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::chat::{Backend, Failure, Ticket, Update, Updates};

pub use account::{Account, Credential};
pub use accounts::Accounts;
pub use doctor::{Check, diagnose};
pub use web::Workspace;

pub use crate::config::Notion as Settings;

/// The back end that the stored credential selects. Makes no request.
pub fn backend(settings: &Settings) -> Result<Arc<dyn Backend>, Failure> {
    backend_of(settings, Account::load(settings)?)
}

fn backend_of(settings: &Settings, account: Account) -> Result<Arc<dyn Backend>, Failure> {
    Ok(match account.credential {
        Credential::Cookie(cookie) => Arc::new(web::Web::new(settings, cookie, account.space_id)?),
        Credential::AccessToken(token) => Arc::new(agents::Agents::new(settings, token)?),
    })
}

/// Who a credential belongs to.
#[derive(Debug)]
pub struct Login {
    pub user_name: String,
    /// Best first. Empty for an access token, which is bound to one workspace.
    pub workspaces: Vec<Workspace>,
}

/// Asks Notion whether it accepts a credential.
pub async fn check_login(settings: &Settings, credential: &Credential) -> Result<Login, Failure> {
    match credential {
        Credential::Cookie(cookie) => web::Web::new(settings, cookie.clone(), None)?.login().await,
        Credential::AccessToken(token) => {
            agents::Agents::new(settings, token.clone())?.login().await
        }
    }
}

fn to_ticket(turn: &impl Serialize) -> Ticket {
    Ticket(json!(turn))
}

/// The two back ends' tickets have different required fields, so neither reads the other's.
fn from_ticket<Turn: DeserializeOwned>(ticket: &Ticket) -> Result<Turn, Failure> {
    Deserialize::deserialize(&ticket.0).map_err(|_| Failure::OtherAccount)
}

fn new_id() -> String {
    uuid::Uuid::new_v4().to_string()
}

async fn forward(batch: impl IntoIterator<Item = Update>, updates: &Updates) {
    for update in batch {
        // A listener that has left ends the turn by dropping our future, not through this channel.
        let _ = updates.send(update).await;
    }
}

/// Lenient reading of replies, whose shapes Notion may change: a missing field is an empty one.
trait Lenient {
    fn text(&self) -> &str;
    fn items(&self) -> &[Value];
}

impl Lenient for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }
}
