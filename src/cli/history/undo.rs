//! `notioncode undo`

use anyhow::Result;

use super::project::{Project, run};
use super::show::report;
use crate::cli::terminal::say_json;
use crate::history::Span;
use crate::redaction::redact;

/// Take back the last change by a tool or a command, one job, a whole turn, or all since a job
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  notioncode undo\n  notioncode undo --turn --dry-run\n  \
                        notioncode undo --since job_0123")]
pub struct Undo {
    /// The job to take back, which may be an undo or a restore
    job_id: Option<String>,
    /// Take back the job's whole turn, or with no job the AI's last turn
    #[arg(long)]
    turn: bool,
    /// Take back this job and all after it
    #[arg(long, value_name = "JOB_ID", conflicts_with_all = ["job_id", "turn"])]
    since: Option<String>,
    /// Show the diff and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    project: Project,
}

impl Undo {
    pub async fn run(self) -> Result<()> {
        let history = self.project.history().await?;
        let span = match self.since {
            Some(_) => Span::Since,
            None if self.turn => Span::Turn,
            None => Span::Job,
        };
        let job_id = self.since.or(self.job_id);
        let mut reverted = history.undo(job_id.as_deref(), span, run(self.dry_run))?;
        redact(&crate::cli::settings()?, history.root(), &mut reverted.diffs)?;
        if self.project.json {
            Ok(say_json(&reverted)?)
        } else {
            report(history.root(), "Undid", &reverted)
        }
    }
}
