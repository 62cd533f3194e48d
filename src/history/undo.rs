//! Takes back a job, a turn, or all since a job.

use std::collections::HashSet;

use anyhow::{Context, Result, ensure};

use super::contents::Contents;
use super::net::Net;
use super::operator::History;
use super::reversal::{Reversal, Reverted, Run, changed_since};
use super::selection::Span;

/// An undo of more jobs names only the newest.
const MAX_NAMED_JOBS: usize = 20;

impl History {
    /// With no id, it starts from the last change still in effect. Undos are passed over in that
    /// search, so repeating it walks back through history. It overwrites no later work.
    pub fn undo(&self, job_id: Option<&str>, span: Span, run: Run) -> Result<Reverted> {
        self.catch_up()?;
        let contents = Contents::hold(&self.workspace.store)?;
        let nothing = || format!("nothing to undo in {}", self.root().display());
        let job = match job_id {
            Some(typed) => self.job(typed)?,
            None => self.last_job(&contents)?.with_context(nothing)?,
        };
        let changes = self.select(&job, span)?;
        ensure!(
            !changes.is_empty(),
            "nothing to undo for job {0}: it changed no file, or it is already undone or no longer \
             kept; `notioncode log {0}` shows it",
            job.job_id
        );
        let net = Net::of(self.live_steps(&changes)?, &contents);
        // Going past a change by someone else, made between two of these, would lose it.
        if let Some(path) = net.interrupted.first() {
            return Err(changed_since(path));
        }
        let mut seen = HashSet::new();
        let newest_first = changes.iter().rev().map(|made| &made.job);
        let jobs: Vec<_> = newest_first.filter(|job| seen.insert(&job.job_id)).collect();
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
            steps: net.reversed(),
            by_commands: by_commands.into_iter().map(|step| step.place.path).collect(),
        };
        let mut reverted = self.revert(reversal, &contents, run)?;
        reverted.remarks.extend(self.remarks(jobs)?);
        Ok(reverted)
    }
}
