//! `notioncode log`

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::join_all;

use super::shared::{Project, redact, show_diffs, show_files};
use crate::cli::terminal::{local_time, one_line, say, say_json};
use crate::control::{Client, ControlRequest};
use crate::history::{Cursor, LogEntry};

const FOLLOW_INTERVAL: Duration = Duration::from_millis(200);
/// A suspended server must not hide what is on record already.
const PATIENCE: Duration = Duration::from_secs(2);

/// Show what ran in a project, who approved it and which files it changed
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  notioncode log --follow\n  notioncode log job_0123")]
pub struct Log {
    /// Show this job's diff instead
    job_id: Option<String>,
    /// Keep printing jobs as they start and end
    #[arg(long, short, conflicts_with = "job_id")]
    follow: bool,
    /// How many of the latest jobs to show
    #[arg(long, short = 'n', default_value_t = 200)]
    limit: usize,
    #[command(flatten)]
    project: Project,
}

impl Log {
    pub async fn run(self) -> Result<()> {
        catch_up().await?;
        let history = self.project.history()?;
        if let Some(job_id) = &self.job_id {
            let mut diffs = history.diff(job_id.trim())?;
            redact(&mut diffs)?;
            return if self.project.json {
                Ok(say_json(&diffs)?)
            } else {
                show_diffs(&diffs, "That job changed no file.")
            };
        }
        let mut cursor = Cursor::default();
        loop {
            let entries = history.log(&mut cursor, self.limit)?;
            for entry in &entries {
                if self.project.json {
                    say_json(entry)?
                } else {
                    show_entry(history.root(), entry)?
                }
            }
            if !self.follow {
                let quiet = self.project.json || !entries.is_empty();
                return if quiet {
                    Ok(())
                } else {
                    Ok(say(format!("Nothing has run in {}.", one_line(history.root().display())))?)
                };
            }
            tokio::time::sleep(FOLLOW_INTERVAL).await;
        }
    }
}

/// A server records jobs in batches, and writes the open one when it is asked for its status.
async fn catch_up() -> Result<()> {
    let servers = Client::all(&crate::cli::settings()?.paths.state)?;
    let request = ControlRequest::Status { memory: false };
    let _ = tokio::time::timeout(
        PATIENCE,
        join_all(servers.iter().map(|server| server.send(&request))),
    )
    .await;
    Ok(())
}

fn show_entry(root: &Path, LogEntry { entry, files, undone }: &LogEntry) -> Result<()> {
    let approver = entry
        .approver
        .as_ref()
        .map(|approver| format!(", approved by {approver}"))
        .unwrap_or_default();
    let (job, undone) = (&entry.job, if *undone { ", undone" } else { "" });
    say(format!(
        "{}  {}  {}  {}{approver}{undone}",
        local_time(entry.time),
        job.job_id,
        job.thread_id,
        entry.outcome
    ))?;
    say(format!("  {} {}", entry.tool, one_line(&entry.summary)))?;
    show_files(root, files)
}
