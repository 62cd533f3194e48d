//! Takes back a job, a turn, or all since a job.

use anyhow::{Context, Result, ensure};

use super::conflict::steps_back;
use super::contents::Contents;
use super::net::{Net, interrupted};
use super::operator::History;
use super::reversal::{ChangedSince, Reversal, Reverted, Run};
use super::selection::{Span, jobs_newest_first};

/// An undo of more jobs names only the newest.
const MAX_NAMED_JOBS: usize = 20;

impl History {
    /// With no id, it starts from the last job still in effect. Undos are passed over in that
    /// search, so repeating it walks back through history. It overwrites no later work.
    pub fn undo(&self, job_id: Option<&str>, span: Span, run: Run) -> Result<Reverted> {
        self.catch_up()?;
        let contents = Contents::hold(&self.workspace.store)?;
        let nothing = || format!("nothing to undo in {}", self.root().display());
        let job = match job_id {
            Some(typed) => self.job(typed)?,
            None => self.last_job(span, &contents)?.with_context(nothing)?,
        };
        let changes = self.select(&job, span)?;
        ensure!(
            !changes.is_empty(),
            "nothing to undo for job {0}: it changed no file, or it is already undone or no longer \
             kept; `notioncode log {0}` shows it",
            job.job_id
        );
        let net = Net::of(self.live_steps(&changes)?, &contents);
        let steps = steps_back(&net, &contents)?;
        // Going past a change by someone else, made between two of these, would lose it.
        if let Some(path) = interrupted(&steps).first() {
            return Err(self.refusal(&changes, &steps, path, &contents)?);
        }
        let jobs: Vec<_> = jobs_newest_first(&changes).into_iter().map(|made| &made.job).collect();
        let named = jobs.iter().take(MAX_NAMED_JOBS).map(|job| job.job_id.as_str());
        let mut summary = named.collect::<Vec<_>>().join(" ");
        if jobs.len() > MAX_NAMED_JOBS {
            summary += &format!(" and {} more", jobs.len() - MAX_NAMED_JOBS);
        }
        let by_commands = self.steps(changes.iter().filter(|made| made.by_command))?;
        let reversal = Reversal {
            tool: "undo",
            summary,
            undoes: changes.iter().map(|made| made.id).collect(),
            steps: steps.clone(),
            by_commands: by_commands.into_iter().map(|step| step.place.path).collect(),
        };
        let mut reverted = match self.revert(reversal, &contents, run) {
            Ok(reverted) => reverted,
            Err(error) => {
                let ChangedSince(path) = error.downcast()?;
                return Err(self.refusal(&changes, &steps, &path, &contents)?);
            }
        };
        reverted.remarks.extend(self.remarks(jobs)?);
        Ok(reverted)
    }
}
