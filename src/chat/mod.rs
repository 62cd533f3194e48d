//! Drives a chat turn from OpenCode's UI. It knows a back end only as the [`Backend`] trait.

mod backend;
mod card;
mod failure;
mod parts;
mod picker;
pub mod plugin;
mod prompt;

pub use backend::{
    Attachment, Backend, Connection, Counters, Ending, McpServer, Message, Model, ModelChoice, Models, TextEdit,
    Ticket, Update, Updates, Usage,
};
pub use card::{Card, CardState};
pub use failure::Failure;
pub use parts::Parts;
pub use picker::{DEFAULT_MODEL_KEY, picker};
pub use prompt::{Prompt, UserMessage};
