//! The Bun worker, which runs upstream's tools: its messages, and the daemon's connection to it.

mod connection;
mod fence;
pub mod protocol;

pub use connection::{Briefing, Incoming, Route, WorkerConnection};
pub use fence::Fence;
