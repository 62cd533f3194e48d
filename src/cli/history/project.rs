//! The options that the commands on a project's history share.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::join_all;

use crate::control::{Client, ControlRequest};
use crate::history::{History, Run};
use crate::store::Store;
use crate::thread::Services;

/// A suspended server must not hide what is on record already.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Project {
    /// The project's folder [default: the nearest one with a history, at or above the current
    /// directory]
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

impl Project {
    pub async fn history(&self) -> Result<History> {
        let state = crate::cli::settings()?.paths.state;
        // A server records jobs in batches, and writes the open one when asked for its status.
        let servers = Client::all(&state)?;
        let request = ControlRequest::Status { memory: false };
        let answers = join_all(servers.iter().map(|server| server.send(&request)));
        let _ = tokio::time::timeout(PATIENCE, answers).await;

        let store = Store::open(&state)?;
        Services::recover(&store)?;
        if let Some(root) = &self.root {
            return History::open(&store, root);
        }
        let here = std::env::current_dir()
            .context("the current directory is gone; name the project with `--root`")?;
        History::find(&store, &here)
    }
}

pub fn run(is_dry: bool) -> Run {
    if is_dry { Run::Dry } else { Run::Apply }
}
