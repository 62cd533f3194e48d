//! `notioncode stop`

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::select_ok;

use crate::cli::terminal::say;
use crate::control::{Client, ControlRequest};

const STOP_TIMEOUT: Duration = Duration::from_secs(20);

/// Stop the shared daemon, or one process that the AI started
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  notioncode stop --force\n  notioncode stop --process proc_0123"
)]
pub struct StopDaemon {
    /// Stop it even while it is claimed, cancelling its jobs
    #[arg(long)]
    force: bool,
    /// Stop only this process, in whichever server has it. `notioncode status` shows the ids
    #[arg(long, value_name = "ID", conflicts_with = "force")]
    process: Option<String>,
}

impl StopDaemon {
    pub async fn run(self) -> Result<()> {
        let state = crate::cli::settings()?.paths.state;
        if let Some(id) = &self.process {
            return stop_process(&state, id.trim()).await;
        }
        let Some(client) = Client::daemon(&state)? else {
            return Ok(say("No daemon is running.")?);
        };
        client.send(&ControlRequest::Shutdown { force: self.force }).await?;
        let pid = client.address.pid;
        let started = Instant::now();
        let is_replaced = || {
            Client::daemon(&state).is_ok_and(|now| now.is_some_and(|now| now.address.pid != pid))
        };
        while crate::control::daemon_holds_place(&state) && !is_replaced() {
            ensure!(
                started.elapsed() < STOP_TIMEOUT,
                "the daemon (pid {pid}) is still stopping; see its log"
            );
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        Ok(say("The daemon has stopped.")?)
    }
}

/// Every server is asked at once, so that a suspended one does not hold up the others.
async fn stop_process(state: &Path, id: &str) -> Result<()> {
    let servers = Client::all(state)?;
    ensure!(!servers.is_empty(), "no server is running, and so no process of one");
    let request = ControlRequest::StopProcess { process_id: id.to_owned() };
    select_ok(servers.iter().map(|server| Box::pin(server.send(&request)))).await?;
    Ok(say("The process has stopped.")?)
}
