//! Why a call waits for a person, and what passes between an overseer and its warden.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::history::CannotKeep;
use crate::protected::{Concern, Group};

pub const IRREVERSIBLE: &str = "irreversible";

#[derive(Clone, Debug)]
pub enum Hold {
    Protected(Concern),
    Unkeepable(CannotKeep),
}

/// What one answer covers, for as long as the command runs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Matter {
    Protected(Group),
    Unkeepable,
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
        }
    }

    pub fn permission(&self) -> &'static str {
        match self {
            Self::Protected(_) => "edit",
            Self::Unkeepable(_) => IRREVERSIBLE,
        }
    }

    /// The path from the root, if it is beneath that.
    pub fn pattern(&self, root: &Path) -> String {
        let path = self.path();
        path.strip_prefix(root).unwrap_or(path).to_string_lossy().into_owned()
    }

    pub fn metadata(&self, command: &str, root: &Path) -> Value {
        let name = self.pattern(root);
        let mut metadata = json!({"command": command, "filepath": self.path().to_string_lossy()});
        match self {
            Self::Protected(Concern { why, group, detail, .. }) => {
                metadata["protected"] = true.into();
                metadata["reason"] = format!(
                    "It is about to change {name}, which is protected: {why}. A yes covers {group}."
                )
                .into();
                if let Some(detail) = detail {
                    metadata["private"] = detail.as_str().into();
                }
            }
            Self::Unkeepable(CannotKeep { reason, .. }) => {
                metadata["reason"] = format!(
                    "It is about to change {name}, whose old version cannot be kept: {reason}. A \
                     yes covers all that cannot be kept for this command, and cannot be undone."
                )
                .into();
            }
        }
        metadata
    }

    fn path(&self) -> &PathBuf {
        match self {
            Self::Protected(concern) => &concern.path,
            Self::Unkeepable(failure) => &failure.path,
        }
    }
}
