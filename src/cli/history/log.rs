//! `notioncode log`

use std::time::Duration;

use anyhow::Result;

use super::project::Project;
use super::show::{show_counts, show_diffs, show_files, show_remarks};
use crate::cli::terminal::{local_time, one_line, say, say_json};
use crate::history::{Cursor, History, LogEntry};
use crate::redaction::redact;

const FOLLOW_INTERVAL: Duration = Duration::from_millis(200);

/// Show what ran in a project, who approved it, how it ended and which files it changed
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  notioncode log --follow\n  notioncode log job_0123")]
pub struct Log {
    /// Show this job with its diff instead
    job_id: Option<String>,
    /// List the job's files with their counts of lines, in place of its diff
    #[arg(long, requires = "job_id")]
    stat: bool,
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
        let history = self.project.history().await?;
        if let Some(job_id) = &self.job_id {
            return self.show_job(&history, job_id);
        }
        let mut cursor = Cursor::default();
        let count = self.show_news(&history, &mut cursor)?;
        if self.follow {
            loop {
                tokio::time::sleep(FOLLOW_INTERVAL).await;
                self.show_news(&history, &mut cursor)?;
            }
        }
        if count == 0 && !self.project.json {
            say(format!("Nothing has run in {}.", one_line(history.root().display())))?;
        }
        Ok(())
    }

    /// Returns how many jobs there were.
    fn show_news(&self, history: &History, cursor: &mut Cursor) -> Result<usize> {
        let entries = history.log(cursor, self.limit)?;
        for entry in &entries {
            if self.project.json {
                say_json(entry)?;
                continue;
            }
            show_heading(entry)?;
            show_files(history.root(), &entry.entry.job.job_id, &entry.files)?;
            show_remarks(&entry.remarks)?;
        }
        Ok(entries.len())
    }

    fn show_job(&self, history: &History, job_id: &str) -> Result<()> {
        let (entry, mut diff) = history.show_job(job_id)?;
        redact(&crate::cli::settings()?, history.root(), &mut diff.files)?;
        if self.project.json {
            return Ok(say_json(&diff.files)?);
        }
        entry.iter().try_for_each(show_heading)?;
        if self.stat {
            show_counts(history.root(), &diff.files, &diff.remarks)
        } else {
            show_diffs(&diff.files, &diff.remarks, "That job changed no file.")
        }
    }
}

fn show_heading(LogEntry { entry, undone, .. }: &LogEntry) -> Result<()> {
    let mut facts = vec![entry.outcome.clone()];
    facts.extend(entry.exit.as_ref().map(|exit| match exit.parse::<i32>() {
        Ok(status) => format!("exit {status}"),
        Err(_) => format!("ended by {}", one_line(exit)),
    }));
    facts.extend(entry.approver.as_ref().map(|approver| format!("approved by {approver}")));
    facts.extend(undone.then(|| "undone".to_owned()));
    let time = local_time(entry.time);
    let job = &entry.job;
    say(format!("{time}  {}  {}  {}", job.job_id, job.thread_id, facts.join(", ")))?;
    Ok(say(format!("  {} {}", entry.tool, one_line(&entry.summary)))?)
}
