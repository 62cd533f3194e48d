//! The Bun worker, which runs upstream's tools: its messages, and the daemon's connection to it.

mod connection;
pub mod protocol;

pub use connection::{Incoming, Route, WorkerConnection};
