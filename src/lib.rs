//! OpenCode's real tools as an MCP toolbox. `docs/architecture.md` has the code map.

mod auth;
mod brief;
mod chat;
mod cli;
mod config;
mod console;
mod control;
mod engine;
mod frames;
mod fs;
mod history;
mod intake;
mod legible;
mod linux;
mod mcp;
mod network;
mod notion;
mod process;
mod protected;
mod redaction;
mod refusal;
mod runtime;
mod sandbox;
mod scope;
mod search;
mod secrets;
mod server;
mod share;
mod store;
mod tasks;
mod thread;
mod tools;
mod tunnel;
mod worker;

use std::process::ExitCode;

/// Call it first in `main`, while there is one OS thread: the hidden modes fork.
pub fn run() -> ExitCode {
    let mode = std::env::args_os().nth(1).unwrap_or_default();
    let outcome = match mode.to_str() {
        Some(linux::LAUNCH_MODE) => linux::launch().and_then(process::supervise),
        Some(linux::PROBE_MODE) => linux::probe(),
        Some(linux::gate::TRIAL_MODE) => linux::gate::trial(),
        _ => {
            linux::tune_allocator();
            linux::keep_child_statuses();
            // SAFETY: There is one OS thread.
            unsafe { config::forget_opencode_secrets() };
            return cli::run();
        }
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error:#}");
            ExitCode::FAILURE
        }
    }
}

/// Has a property test try the same cases on every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
