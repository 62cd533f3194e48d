//! The command line. A command's file parses, calls and prints.

mod approve;
mod attach;
mod clients;
mod daemon;
mod history;
mod logging;
mod login;
mod models;
mod plugin;
mod serve;
mod service;
mod setup;
mod status;
mod terminal;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

use crate::config::{Flags, Settings};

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
    Attach(attach::Attach),
    Status(status::Show),
    Stop(status::Stop),
    Approve(approve::Approve),
    Log(history::Log),
    Diff(history::Diff),
    Undo(history::Undo),
    Restore(history::Restore),
    Login(login::Login),
    Models(models::Models),
    Plugin(plugin::Plugin),
    Service(service::Service),
    #[command(flatten)]
    Clients(clients::Command),
}

/// Exits 0 on success, 1 on failure and 2 on a wrong command line.
pub fn run() -> ExitCode {
    let command = Cli::parse().command;
    // One OS thread: no call pays for a hop between threads, and the thread that starts workers lasts as long as we do.
    let outcome = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(Into::into)
        .and_then(|runtime| {
            let outcome = runtime.block_on(command.run());
            // A read of the terminal, or a setup that nobody waits for, must not hold up the exit.
            runtime.shutdown_background();
            outcome
        });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error)
            if error
                .downcast_ref::<io::Error>()
                .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            let _ =
                writeln!(io::stderr(), "notioncode: {}", terminal::plain(&format!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}

impl Command {
    async fn run(self) -> Result<()> {
        match self {
            Self::Setup(command) => command.run(),
            Self::Serve(command) => command.run().await,
            Self::Daemon(command) => command.run().await,
            Self::Attach(command) => command.run().await,
            Self::Status(command) => command.run().await,
            Self::Stop(command) => command.run().await,
            Self::Approve(command) => command.run().await,
            Self::Log(command) => command.run().await,
            Self::Diff(command) => command.run().await,
            Self::Undo(command) => command.run().await,
            Self::Restore(command) => command.run().await,
            Self::Login(command) => command.run().await,
            Self::Models(command) => command.run().await,
            Self::Plugin(command) => command.run().await,
            Self::Service(command) => command.run(),
            Self::Clients(command) => command.run().await,
        }
    }
}

/// Where `/mcp` listens.
#[derive(clap::Args)]
struct Listen {
    /// The address to listen on [default: 127.0.0.1]
    #[arg(long, value_name = "ADDRESS")]
    host: Option<String>,
    /// The port to listen on; 0 picks a free one [default: 8787]
    #[arg(long)]
    port: Option<String>,
    /// The URL at which a tunnel or proxy offers /mcp
    #[arg(long, value_name = "URL")]
    public_url: Option<String>,
}

impl Listen {
    fn settings(self) -> Result<Settings> {
        let Self { host, port, public_url } = self;
        Settings::load(vec![
            ("OPENCODE_MCP_HOST", host),
            ("OPENCODE_MCP_PORT", port),
            ("OPENCODE_NOTION_MCP_URL", public_url),
        ])
    }
}

fn settings() -> Result<Settings> {
    Settings::load(Flags::new())
}
