//! What a turn's steps say about how it ended.

use crate::chat::{Ending, Failure};
use crate::notion::http::Http;

#[derive(Debug, PartialEq)]
pub enum Conclusion {
    Quota { used: Option<(u64, u64)> },
    Error { kind: String, message: String },
    NeedsConfirmation,
    Completed,
    Incomplete,
}

impl Conclusion {
    /// The ending of a turn that is known to be over.
    pub fn ending(self, http: &Http) -> Ending {
        Ending::Failed(match self {
            Self::Completed => return Ending::Completed,
            Self::Quota { used } => Failure::Quota { used },
            Self::Error { kind, message } if kind == "trust-rule-denied" => {
                Failure::ClientRefused { detail: http.detail(&message) }
            }
            Self::Error { kind, message } => {
                Failure::Inference { detail: http.detail(&format!("{kind}: {message}")) }
            }
            Self::NeedsConfirmation => Failure::ConfirmationNeeded { about: None },
            Self::Incomplete => Failure::StoppedEarly,
        })
    }
}
