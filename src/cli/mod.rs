//! The command line. A command's file parses, calls and prints.

mod allow;
mod approve;
mod attach;
mod clients;
mod daemon;
mod flags;
mod history;
mod logging;
mod login;
mod models;
mod notion_steps;
mod own_path;
mod pair;
mod plugin;
mod prompter;
mod serve;
mod service;
mod setup;
mod share;
mod status;
mod terminal;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use self::flags::{Listen, settings};

/// OpenCode's real tools as a sandboxed MCP toolbox, for Notion AI and any other MCP client
#[derive(Parser)]
#[command(version, max_term_width = 100, after_help = "Example:\n  notioncode serve ~/code/app")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Setup(setup::Setup),
    Serve(serve::Serve),
    Daemon(daemon::Daemon),
    Share(share::Share),
    Unshare(share::Unshare),
    Attach(attach::Attach),
    Status(status::ShowStatus),
    Stop(status::StopDaemon),
    Approve(approve::Approve),
    Allow(allow::Allow),
    Console(pair::Pair),
    Log(history::Log),
    Diff(history::DiffCommand),
    Undo(history::Undo),
    Restore(history::Restore),
    Login(login::Login),
    Logout(login::Logout),
    Models(models::Models),
    Plugin(plugin::Plugin),
    Service(service::Service),
    Connect(clients::Connect),
    Oauth(clients::Oauth),
    Doctor(clients::Doctor),
    Completions(clients::Completions),
}

/// Exits 0 on success, 1 on failure and 2 on a wrong command line.
pub fn run() -> ExitCode {
    let command = Cli::parse().command;
    let Err(error) = run_to_end(command) else { return ExitCode::SUCCESS };
    let kind = error.downcast_ref::<io::Error>().map(io::Error::kind);
    if kind == Some(io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    let _ = writeln!(io::stderr(), "notioncode: {}", terminal::plain(&format!("{error:#}")));
    ExitCode::FAILURE
}

fn run_to_end(command: Command) -> Result<()> {
    // One OS thread: no call pays for a hop between threads, and the thread that starts workers
    // lasts as long as we do.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(command.run());
    // A read of the terminal, or a setup that nobody waits for, must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

impl Command {
    async fn run(self) -> Result<()> {
        match self {
            Self::Setup(command) => command.run(),
            Self::Serve(command) => command.run().await,
            Self::Daemon(command) => command.run().await,
            Self::Share(command) => command.run().await,
            Self::Unshare(command) => command.run().await,
            Self::Attach(command) => command.run().await,
            Self::Status(command) => command.run().await,
            Self::Stop(command) => command.run().await,
            Self::Approve(command) => command.run().await,
            Self::Allow(command) => command.run().await,
            Self::Console(command) => command.run().await,
            Self::Log(command) => command.run().await,
            Self::Diff(command) => command.run().await,
            Self::Undo(command) => command.run().await,
            Self::Restore(command) => command.run().await,
            Self::Login(command) => command.run().await,
            Self::Logout(command) => command.run().await,
            Self::Models(command) => command.run().await,
            Self::Plugin(command) => command.run().await,
            Self::Service(command) => command.run(),
            Self::Connect(command) => command.run().await,
            Self::Oauth(command) => command.run(),
            Self::Doctor(command) => command.run().await,
            Self::Completions(command) => command.run(Cli::command()),
        }
    }
}
