//! `notioncode stop`

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::cli::terminal::say;
use crate::control::{Client, ControlRequest};

const STOP_TIMEOUT: Duration = Duration::from_secs(20);

/// Stop the shared daemon
#[derive(clap::Args)]
#[command(after_help = "Example:\n  notioncode stop --force")]
pub struct StopDaemon {
    /// Stop it even while it is claimed, cancelling its jobs
    #[arg(long)]
    force: bool,
}

impl StopDaemon {
    pub async fn run(self) -> Result<()> {
        let state = crate::cli::settings()?.paths.state;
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
