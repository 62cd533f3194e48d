//! The console's pages, as HTML. `maud` escapes every value. Everything here blocks.

mod access;
mod activity;
mod chat;
mod diff;
mod job;
mod patch;
mod pieces;
mod processes;
mod project;
mod render;
mod requests;
mod sheet;

pub use access::grant_key;
pub use project::ServedProject;
pub use render::render;
pub use requests::Alert;
pub use sheet::{Part, Sheet};
