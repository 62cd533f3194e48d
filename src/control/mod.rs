//! `/control`: how owners and the operator talk to a server. `docs/daemon.md` describes the protocol.

mod client;
mod protocol;
mod server;
mod starter;

pub use client::{Client, Rejected};
pub use protocol::{Address, Identity, PROTOCOL, Request, Status};
pub use server::router;
pub use starter::{
    ADDRESS_FILE, LOCK_FILE, claim, daemon_holds_place, ensure_no_standalone, join_or_start,
};
