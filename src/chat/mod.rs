//! Drives a chat turn from OpenCode's UI. It knows a back end only as the [`Backend`] trait.
//!
//! [`Chat`] lets one turn at a time hold a session. A turn writes its ids to the journal, sends the
//! prompt, and merges the reply with its own jobs into the stream that the plugin forwards.

mod backend;
mod card;
mod connector;
mod desk;
mod drafter;
mod failure;
mod host_message;
mod instructions;
mod jobs;
mod journal;
mod knowledge;
mod loosening;
mod notices;
mod options;
mod parts;
mod picker;
pub mod plugin;
mod prompt;
mod question;
mod recap;
mod registrations;
mod request;
mod screen;
mod service;
mod setup;
mod start;
mod turn;

pub use backend::{
    AttachedFile, Backend, Counters, Ending, LoggedIn, Logins, McpConnection, McpServer, Model,
    ModelChoice, ModelList, Preferences, Removal, TextEdit, Ticket, Update, Updates, Usage,
    UserMessage,
};
use card::{Card, CardState};

pub use connector::Connector;
pub use desk::HostReport;
pub use failure::Failure;
pub use options::PluginOptions;
pub use picker::{DEFAULT_MODEL_KEY, picker};
pub use prompt::MAX_ATTACHMENT_MIB;
pub use registrations::Registrations;
pub use request::TurnRequest;
pub use service::Chat;
pub use start::start_turn;
