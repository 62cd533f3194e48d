//! `notioncode restore`

use std::path::PathBuf;

use anyhow::Result;

use super::{Project, run};
use crate::cli::terminal::{local_time, one_line, say, say_json};

/// List the checkpoints taken before commands, or bring paths back from one
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  notioncode restore\n  notioncode restore src --checkpoint 12")]
pub struct Restore {
    /// The files and folders to bring back
    paths: Vec<PathBuf>,
    /// The checkpoint to use [default: the newest that holds the paths]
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
            return self.project.report(
                &history,
                "Restored",
                &history.restore(self.checkpoint, &self.paths, run(self.dry_run))?,
            );
        }
        let checkpoints = history.checkpoints()?;
        if self.project.json {
            return Ok(checkpoints.iter().try_for_each(say_json)?);
        }
        for checkpoint in &checkpoints {
            let (id, time, files) = (checkpoint.id, local_time(checkpoint.time), checkpoint.files);
            let before = one_line(checkpoint.summary.as_ref().unwrap_or(&checkpoint.job.job_id));
            say(format!("{id:>4}  {time}  {files} files, before: {before}"))?;
        }
        let next = if checkpoints.is_empty() {
            "There is no checkpoint yet."
        } else {
            "To bring paths back: notioncode restore PATH"
        };
        Ok(say(next)?)
    }
}
