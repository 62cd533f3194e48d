//! What the gate does for one command: it keeps what can be undone, and holds what cannot.
//!
//! `overseer` runs on the gate's OS thread. `warden` is its other end, in the job or the process
//! that the command belongs to, and takes each `Hold` to a person.

mod hold;
mod overseer;
mod warden;

pub use hold::{Hold, IRREVERSIBLE};
pub use warden::{GateTerms, Warden};
