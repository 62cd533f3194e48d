//! `notioncode undo`

use anyhow::Result;

use super::shared::{Project, redact, report, run};
use crate::cli::terminal::say_json;
use crate::history::UndoScope;

/// Take back the last change by a file tool, one job, or a whole turn
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  notioncode undo\n  notioncode undo --turn --dry-run")]
pub struct Undo {
    /// The job to take back, which may be an undo or a restore
    job_id: Option<String>,
    /// Take back the job's whole turn
    #[arg(long)]
    turn: bool,
    /// Show the diff and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    project: Project,
}

impl Undo {
    pub fn run(self) -> Result<()> {
        let history = self.project.history()?;
        let scope = if self.turn { UndoScope::Turn } else { UndoScope::Job };
        let mut reverted =
            history.undo(self.job_id.as_deref().map(str::trim), scope, run(self.dry_run))?;
        redact(&mut reverted.diffs)?;
        if self.project.json {
            Ok(say_json(&reverted)?)
        } else {
            report(&history, "Undid", &reverted)
        }
    }
}
