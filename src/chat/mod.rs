//! Drives a chat turn. It knows a back end only as the [`Backend`] trait.

mod backend;
mod failure;

pub use backend::{
    Attachment, Backend, Connection, Counters, Ending, McpServer, Message, Model, ModelChoice, Models, TextEdit, Ticket,
    Update, Updates, Usage,
};
pub use failure::Failure;
