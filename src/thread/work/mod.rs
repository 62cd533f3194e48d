//! What a job does while it runs. Each job's work is a task of its own, which its thread owns.

mod approval;
mod awaiting;
mod commit;
mod context;
mod conversation;
mod gated;
mod host_call;
mod lacks;
mod lasting;
mod perform;
mod process_tools;
mod reach;
mod run;
mod secrecy;
mod standing;
mod tampering;
mod typing;
mod unsandboxed;
mod unsigned;

pub use context::{Assignment, Belongings};
pub use perform::perform;
