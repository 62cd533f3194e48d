//! Assembles a server from the engine and the ways in, and listens for it.

mod assembly;
mod listener;
mod signals;

pub use assembly::Server;
pub use signals::Signals;
