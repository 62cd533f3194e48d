//! `notioncode restore`

use std::path::PathBuf;

use anyhow::Result;

use super::shared::{Project, redact, report, run};
use crate::cli::terminal::{local_time, one_line, say, say_json};
use crate::history::History;

/// List the checkpoints taken before commands, or bring paths back from one
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  notioncode restore\n  notioncode restore src --checkpoint 12")]
pub struct Restore {
    /// The files and folders to bring back
    paths: Vec<PathBuf>,
    /// Use exactly this checkpoint [default: the newest that holds the paths, and what file tools wrote since]
    #[arg(long, value_name = "ID", requires = "paths")]
    checkpoint: Option<i64>,
    /// Show the diff and change nothing
    #[arg(long, requires = "paths")]
    dry_run: bool,
    #[command(flatten)]
    project: Project,
}

impl Restore {
    pub fn run(self) -> Result<()> {
        let history = self.project.history()?;
        if !self.paths.is_empty() {
            return self.restore(&history);
        }
        let checkpoints = history.checkpoints()?;
        if self.project.json {
            return Ok(checkpoints.iter().try_for_each(say_json)?);
        }
        for checkpoint in &checkpoints {
            let (id, time, files) = (checkpoint.id, local_time(checkpoint.time), checkpoint.files);
            let before = one_line(checkpoint.summary.as_ref().unwrap_or(&checkpoint.job.job_id));
            let plural = if files == 1 { "" } else { "s" };
            say(format!("{id:>4}  {time}  {files} file{plural}, before: {before}"))?;
        }
        let next = if checkpoints.is_empty() {
            "There is no checkpoint yet."
        } else {
            "To bring paths back: notioncode restore PATH"
        };
        Ok(say(next)?)
    }

    fn restore(&self, history: &History) -> Result<()> {
        let mut restored = history.restore(self.checkpoint, &self.paths, run(self.dry_run))?;
        redact(&mut restored.reverted.diffs)?;
        if self.project.json {
            return Ok(say_json(&restored)?);
        }
        if restored.reverted.job_id.is_none() {
            say(format!("Compared with {}", one_line(&restored.reverted.summary)))?;
        }
        report(history, "Restored", &restored.reverted)?;
        if let Some(id) = restored.differing_checkpoint {
            say(format!("Checkpoint {id} differs. To restore from it, use --checkpoint {id}"))?;
        }
        Ok(())
    }
}
