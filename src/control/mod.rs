//! `/control`: how owners and the operator talk to a server. `docs/control.md` describes the
//! protocol.

mod client;
mod daemon_lock;
mod protocol;
mod server;
mod starter;

pub use client::{Client, Rejected};
pub use daemon_lock::{ADDRESS_FILE, daemon_holds_place, take_place};
pub use protocol::{
    Address, ConsoleLinks, ControlRequest, DaemonIdentity, PROTOCOL, ServerStatus, Sharing,
    Unshared,
};
pub use server::router;
pub use starter::{claim, ensure_no_standalone, join_or_start, send_to_daemon, wait_if_stopped};
