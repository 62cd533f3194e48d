//! The commands that act on a project's history.

mod diff;
mod log;
mod project;
mod restore;
mod show;
mod undo;

pub use diff::DiffCommand;
pub use log::Log;
pub use restore::Restore;
pub use undo::Undo;
