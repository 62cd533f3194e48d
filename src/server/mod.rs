//! Assembles a server from the engine and the ways in, and listens for it.

mod assembly;
mod listener;

pub use assembly::{Server, Signals};
