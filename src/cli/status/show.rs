//! `notioncode status`

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use indicatif::HumanBytes;
use serde_json::json;

use crate::cli::terminal::{one_line, say, say_json};
use crate::control::{Client, ControlRequest, ServerStatus};
use crate::engine::ThreadStatus;
use crate::share::ShareStatus;
use crate::thread::Mode;
use crate::tunnel::TunnelState;

/// A server that is suspended must not hide the others.
const PATIENCE: Duration = Duration::from_secs(5);

/// Show what the daemon, and any standalone server, is doing. Exits 1 if nothing is running
#[derive(clap::Args)]
#[command(after_help = "Example:\n  notioncode status --json")]
pub struct ShowStatus {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

impl ShowStatus {
    pub async fn run(self) -> Result<()> {
        let mut servers: Vec<ServerStatus> = Vec::new();
        let clients = Client::all(&crate::cli::settings()?.paths.state)?;
        for client in &clients {
            let answer = tokio::time::timeout(
                PATIENCE,
                client.call(&ControlRequest::Status { memory: true }),
            )
            .await;
            match answer.context("it does not answer").flatten() {
                Ok(status) => servers.push(status),
                Err(error) => writeln!(
                    io::stderr(),
                    "notioncode: no status from pid {}: {error}",
                    client.address.pid
                )?,
            }
        }
        servers.sort_by_key(|status| (status.address.mode != Mode::Shared, status.address.pid));
        if self.json {
            let (daemon, standalone): (Vec<_>, Vec<_>) =
                servers.iter().partition(|status| status.address.mode == Mode::Shared);
            let mut report = daemon.first().map_or(json!({}), |status| json!(status));
            report["running"] = json!(!daemon.is_empty());
            report["standalone"] = json!(standalone);
            say_json(&report)?;
        } else {
            for server in &servers {
                describe(server)?;
            }
        }
        ensure!(!clients.is_empty(), "no daemon is running; `notioncode share` starts one");
        ensure!(
            !servers.is_empty(),
            "no server gave its status; if one is suspended, resume or kill it"
        );
        Ok(())
    }
}

fn describe(status: &ServerStatus) -> Result<()> {
    let ServerStatus { address, public_url, tunnel, sandbox, report, .. } = status;
    let kind = if address.mode == Mode::Shared { "Daemon" } else { "Standalone server" };
    let url = address.mcp_url.as_ref().map_or("stdio", |url| url.as_str());
    let public = public_url.as_ref().map(|url| format!(" (public: {url})")).unwrap_or_default();
    say(format!(
        "{kind} {}, pid {}, on {url}{public}\n  Sandbox: {sandbox}",
        address.version, address.pid
    ))?;
    match tunnel {
        TunnelState::Closed => {}
        TunnelState::Starting => say("  Tunnel: starting")?,
        TunnelState::Open { program, .. } => say(format!("  Tunnel: {program}"))?,
        TunnelState::Down { reason } => say(format!("  Tunnel: down; {}", one_line(reason)))?,
    }
    if let Some(memory) = &report.memory {
        say(format!(
            "  Memory: {} with its workers, {} alone",
            HumanBytes(memory.total),
            HumanBytes(memory.server)
        ))?;
    }
    let counts = &report.counts;
    say(format!(
        "  Projects: {}, owners: {}, threads: {}, workers: {} and {} spare, running jobs: {}",
        counts.environments,
        counts.owners,
        counts.threads,
        counts.workers,
        counts.spares,
        counts.jobs
    ))?;
    for share in &status.shares {
        let until = if share.keep { "until it is unshared" } else { "while `share` runs" };
        let ShareStatus { name, root, chats, .. } = share;
        let count = chats.len();
        say(one_line(format!("  Shared as {name}, {until}: {}; chats: {count}", root.display())))?;
    }
    for project in &report.projects {
        let owners: Vec<_> = project.owners.iter().map(|owner| &*owner.owner_id).collect();
        say(format!("  {}, claimed by {}", one_line(project.root.display()), owners.join(", ")))?;
        for thread in &project.threads {
            describe_thread(thread)?;
        }
    }
    Ok(())
}

fn describe_thread(thread: &ThreadStatus) -> Result<()> {
    let turn = if thread.turn_open { "in a turn" } else { "between turns" };
    let worker = if thread.pid.is_some() { "" } else { ", no worker" };
    let memory = thread.memory.map(|bytes| format!(", {}", HumanBytes(bytes))).unwrap_or_default();
    say(format!("    {}: {turn}{worker}{memory}", thread.thread_id))?;
    for job in &thread.jobs {
        say(format!("      {} {} {}", job.job_id, job.tool, job.status.name()))?;
    }
    for process in &thread.processes {
        say(format!("      {}", one_line(format!("{} {}", process.process_id, process.command))))?;
    }
    Ok(())
}
