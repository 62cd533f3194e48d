//! `notioncode status` and `notioncode stop`

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use indicatif::HumanBytes;
use serde_json::json;

use super::terminal::{one_line, say, say_json};
use crate::control::{Client, Request, Status};
use crate::execution::{Mode, ThreadStatus};

const STOP_TIMEOUT: Duration = Duration::from_secs(20);

/// Show what the daemon, and any standalone server, is doing. Exits 1 if nothing is running
#[derive(clap::Args)]
#[command(after_help = "Example:\n  notioncode status --json")]
pub struct Show {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

/// Stop the shared daemon
#[derive(clap::Args)]
#[command(after_help = "Example:\n  notioncode stop --force")]
pub struct Stop {
    /// Stop it even while it is claimed, cancelling its jobs
    #[arg(long)]
    force: bool,
}

impl Show {
    pub async fn run(self) -> Result<()> {
        let mut servers: Vec<Status> = Vec::new();
        for client in Client::all(&super::settings()?.paths.state)? {
            servers.push(client.call(&Request::Status { memory: true }).await?);
        }
        servers.sort_by_key(|status| (status.address.mode != Mode::Shared, status.address.pid));
        if self.json {
            let (daemon, standalone): (Vec<_>, Vec<_>) =
                servers.iter().partition(|status| status.address.mode == Mode::Shared);
            let mut report = daemon.first().map_or(json!({}), |status| json!(status));
            (report["running"], report["standalone"]) = (json!(!daemon.is_empty()), json!(standalone));
            say_json(&report)?;
        } else {
            servers.iter().try_for_each(describe)?;
        }
        ensure!(!servers.is_empty(), "no daemon is running; `notioncode attach` starts one");
        Ok(())
    }
}

fn describe(Status { address, identity, sandbox, report, .. }: &Status) -> Result<()> {
    let kind = if address.mode == Mode::Shared { "Daemon" } else { "Standalone server" };
    let url = address.mcp_url.as_ref().map_or("stdio", |url| url.as_str());
    let public = identity.public_url.as_ref().map(|url| format!(" (public: {url})")).unwrap_or_default();
    say(format!("{kind} {}, pid {}, on {url}{public}\n  Sandbox: {sandbox}", address.version, address.pid))?;
    if let Some(memory) = &report.memory {
        say(format!("  Memory: {} with its workers, {} alone", HumanBytes(memory.total), HumanBytes(memory.server)))?;
    }
    let counts = &report.counts;
    say(format!(
        "  Projects: {}, owners: {}, threads: {}, workers: {} and {} spare, running jobs: {}",
        counts.environments, counts.owners, counts.threads, counts.workers, counts.spares, counts.jobs
    ))?;
    for project in &report.projects {
        let owners: Vec<_> = project.owners.iter().map(|owner| &*owner.owner_id).collect();
        say(format!("  {}, claimed by {}", one_line(project.root.display()), owners.join(", ")))?;
        project.threads.iter().try_for_each(describe_thread)?;
    }
    Ok(())
}

fn describe_thread(thread: &ThreadStatus) -> Result<()> {
    let turn = if thread.turn_open { "in a turn" } else { "between turns" };
    let worker = thread.memory.map_or("no worker".to_owned(), |bytes| HumanBytes(bytes).to_string());
    say(format!("    {}: {turn}, {worker}", thread.thread_id))?;
    for job in &thread.jobs {
        say(format!("      {} {} {}", job.job_id, job.tool, job.status.name()))?;
    }
    for process in &thread.processes {
        say(format!("      {}", one_line(format!("{} {}", process.process_id, process.command))))?;
    }
    Ok(())
}

impl Stop {
    pub async fn run(self) -> Result<()> {
        let state = super::settings()?.paths.state;
        let Some(client) = Client::daemon(&state)? else { return Ok(say("No daemon is running.")?) };
        client.send(&Request::Shutdown { force: self.force }).await?;
        let (pid, started) = (client.address.pid, Instant::now());
        let is_replaced = || Client::daemon(&state).is_ok_and(|now| now.is_some_and(|now| now.address.pid != pid));
        while crate::control::daemon_holds_place(&state) && !is_replaced() {
            ensure!(started.elapsed() < STOP_TIMEOUT, "the daemon (pid {pid}) is still stopping; see its log");
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        Ok(say("The daemon has stopped.")?)
    }
}
