//! `notioncode diff`

use anyhow::Result;

use super::project::Project;
use super::show::{show_counts, show_diffs};
use crate::cli::terminal::say_json;
use crate::history::Span;
use crate::redaction::redact;

/// Show one diff of all that tools and commands changed, and that has not been undone
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  notioncode diff --turn\n  notioncode diff --stat")]
pub struct DiffCommand {
    /// Show only the AI's last turn that changed something
    #[arg(long)]
    turn: bool,
    /// Show only this job and all after it
    #[arg(long, value_name = "JOB_ID", conflicts_with = "turn")]
    since: Option<String>,
    /// List the files with their counts of lines instead
    #[arg(long)]
    stat: bool,
    #[command(flatten)]
    project: Project,
}

impl DiffCommand {
    pub async fn run(self) -> Result<()> {
        let history = self.project.history().await?;
        let span = match self.since {
            Some(_) => Some(Span::Since),
            None => self.turn.then_some(Span::Turn),
        };
        let mut diff = history.diff(self.since.as_deref(), span)?;
        redact(&crate::cli::settings()?, history.root(), &mut diff.files)?;
        if self.project.json {
            Ok(say_json(&diff.files)?)
        } else if self.stat {
            show_counts(history.root(), &diff.files, &diff.remarks)
        } else {
            show_diffs(&diff.files, &diff.remarks, "No file has changed.")
        }
    }
}
