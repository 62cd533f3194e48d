//! The commands that act on a project's history.

mod log;
mod restore;
mod shared;
mod undo;

pub use log::Log;
pub use restore::Restore;
pub use undo::Undo;
