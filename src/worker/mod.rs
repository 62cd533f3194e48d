//! Starts, confines and reaps the Bun workers, and supervises the commands that they run.
//!
//! ```text
//! daemon ─ launcher ─ keeper ─┃─ worker ─ supervisor ─ command
//!                     sandbox ┃
//! ```
//!
//! The launcher, the keeper and the supervisor are this binary in a hidden mode. `docs/security.md` says what holds.

mod command;
pub mod frames;
mod home;
mod launch;
mod linux;
mod plan;
mod project;
mod sandbox;
mod shield;

use std::process::ExitCode;

pub use home::{Home, clean_up, remove_tree};
pub use launch::{Worker, spawn};
pub use linux::{harden_daemon, own_memory, tree_memory, tune_allocator};
pub use project::{Project, toolchain_variables};
pub use sandbox::{Level, Sandbox};
pub use shield::{Mark, Shield};

/// Runs the hidden mode that the command line names, if any. Call it first in `main`, while there is one OS thread.
pub fn run_internal() -> Option<ExitCode> {
    let outcome = match std::env::args_os().nth(1)?.to_str()? {
        "__command" => command::supervise(),
        linux::LAUNCH_MODE => linux::launch(),
        linux::PROBE_MODE => linux::probe(),
        _ => return None,
    };
    Some(outcome.map_or_else(
        |error| {
            eprintln!("{error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    ))
}
