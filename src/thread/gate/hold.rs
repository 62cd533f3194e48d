//! Why a call waits for a person, and what passes between an overseer and its warden.

use std::path::Path;

use serde_json::{Value, json};
use tokio::sync::mpsc::UnboundedSender;

use crate::history::CannotKeep;
use crate::network::{Desk, Destination};
use crate::protected::{Concern, Group};
use crate::thread::sponsor::NETWORK;

pub const IRREVERSIBLE: &str = "irreversible";

#[derive(Clone, Debug)]
pub enum Hold {
    Protected(Concern),
    Unkeepable(CannotKeep),
    Network(Destination),
}

/// What one answer covers, for as long as the command runs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Matter {
    Protected(Group),
    Unkeepable,
    Network(Destination),
}

/// From the overseer.
#[derive(Debug)]
pub enum News {
    Held(Hold),
    /// Every held caller has gone on, or been killed.
    NothingHeld,
    /// A line for the model.
    Note(String),
}

/// To the overseer.
#[derive(Debug)]
pub struct Ruling {
    pub matter: Matter,
    pub is_allowed: bool,
}

impl Hold {
    pub fn matter(&self) -> Matter {
        match self {
            Self::Protected(concern) => Matter::Protected(concern.group.clone()),
            Self::Unkeepable(_) => Matter::Unkeepable,
            Self::Network(destination) => Matter::Network(destination.clone()),
        }
    }

    pub fn permission(&self) -> &'static str {
        match self {
            Self::Protected(_) => "edit",
            Self::Unkeepable(_) => IRREVERSIBLE,
            Self::Network(_) => NETWORK,
        }
    }

    /// A path is given from the root, if it is beneath that.
    pub fn pattern(&self, root: &Path) -> String {
        let path = match self {
            Self::Protected(Concern { path, .. }) | Self::Unkeepable(CannotKeep { path, .. }) => {
                path
            }
            Self::Network(destination) => return destination.to_string(),
        };
        path.strip_prefix(root).unwrap_or(path).to_string_lossy().into_owned()
    }

    pub fn metadata(&self, command: &str, root: &Path) -> Value {
        let name = self.pattern(root);
        let mut metadata = json!({"command": command});
        match self {
            Self::Protected(Concern { path, why, group, detail, .. }) => {
                metadata["filepath"] = path.to_string_lossy().into();
                metadata["protected"] = true.into();
                metadata["reason"] = format!(
                    "It is about to change {name}, which is protected: {why}. A yes covers {group}."
                )
                .into();
                if let Some(detail) = detail {
                    metadata["private"] = detail.as_str().into();
                }
            }
            Self::Unkeepable(CannotKeep { path, reason, .. }) => {
                metadata["filepath"] = path.to_string_lossy().into();
                metadata["reason"] = format!(
                    "It is about to change {name}, whose old version cannot be kept: {reason}. A \
                     yes covers all that cannot be kept for this command, and cannot be undone."
                )
                .into();
            }
            Self::Network(_) => {
                metadata["reason"] = format!(
                    "It is about to connect to {name}, which is not allowed. It could send there \
                     whatever it can read. Once covers that host and port for this command."
                )
                .into();
            }
        }
        metadata
    }

    /// What the model is told of a no.
    pub fn refusal(&self, root: &Path) -> String {
        match self {
            Self::Network(destination) => format!("The connection to {destination} was refused."),
            _ => {
                let name = self.pattern(root);
                format!("The change to {name} was refused, like any of its kind just after.")
            }
        }
    }
}

impl Desk for UnboundedSender<News> {
    fn ask(&self, destination: Destination) {
        // A job that has been dropped has stopped its command.
        let _ = self.send(News::Held(Hold::Network(destination)));
    }

    fn note(&self, line: String) {
        let _ = self.send(News::Note(line));
    }
}
