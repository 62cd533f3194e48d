//! `notioncode restore`

use std::path::PathBuf;

use anyhow::Result;

use super::project::{Project, run};
use super::show::{count_of_files, report};
use crate::cli::terminal::{local_time, one_line, say, say_json};
use crate::history::History;
use crate::redaction::redact;

/// Bring back what commands removed or changed, or list the checkpoints before them
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  notioncode restore\n  notioncode restore src\n  \
                        notioncode restore src --checkpoint 12")]
pub struct Restore {
    /// The files and folders to bring back
    paths: Vec<PathBuf>,
    /// Use exactly this checkpoint [default: the last versions that were not undone]
    #[arg(long, value_name = "ID", requires = "paths")]
    checkpoint: Option<i64>,
    /// Show the diff and change nothing
    #[arg(long, requires = "paths")]
    dry_run: bool,
    #[command(flatten)]
    project: Project,
}

impl Restore {
    pub async fn run(self) -> Result<()> {
        let history = self.project.history().await?;
        if !self.paths.is_empty() {
            return self.restore(&history);
        }
        let checkpoints = history.checkpoints()?;
        if self.project.json {
            return Ok(checkpoints.iter().try_for_each(say_json)?);
        }
        for checkpoint in &checkpoints {
            let time = local_time(checkpoint.time);
            let files = count_of_files(checkpoint.files as usize);
            let before = one_line(checkpoint.summary.as_ref().unwrap_or(&checkpoint.job.job_id));
            say(format!("{:>4}  {time}  {files}, before: {before}", checkpoint.id))?;
        }
        let next = if checkpoints.is_empty() {
            "There is no checkpoint to restore from. A command that removes or changes a file \
             makes one, which lasts until it is undone or too old. See `notioncode log`."
        } else {
            "To bring paths back: notioncode restore PATH"
        };
        Ok(say(next)?)
    }

    fn restore(&self, history: &History) -> Result<()> {
        let mut restored = history.restore(self.checkpoint, &self.paths, run(self.dry_run))?;
        redact(&crate::cli::settings()?, history.root(), &mut restored.reverted.diffs)?;
        if self.project.json {
            return Ok(say_json(&restored)?);
        }
        let reverted = &restored.reverted;
        let has_effect = !reverted.files.is_empty() || !reverted.remarks.is_empty();
        if reverted.job_id.is_none() && has_effect {
            say(format!("Would restore {}:", one_line(&reverted.summary)))?;
        }
        report(history.root(), "Restored", reverted)?;
        if let Some(id) = restored.differing_checkpoint {
            say(format!("Checkpoint {id} differs. To restore from it, use --checkpoint {id}"))?;
        }
        Ok(())
    }
}
