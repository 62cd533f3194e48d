//! Writes the record of jobs.

use std::sync::atomic::Ordering;

use anyhow::Result;
use jiff::Timestamp;
use rusqlite::params;
use serde::Serialize;

use super::project::{JobRef, Workspace, now};
use super::prune::prune_in_background;

/// Longer text is cut, so that the bound on rows is a bound on size.
const MAX_TEXT_BYTES: usize = 1000;

/// A timer alone would let a burst of calls run far past the limits.
const ENTRIES_PER_PRUNE: usize = 1000;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Entry {
    #[serde(flatten)]
    pub job: JobRef,
    /// When the job began.
    pub time: Timestamp,
    pub tool: String,
    /// The arguments in brief.
    pub summary: String,
    pub approver: Option<String>,
    /// `running`, `awaiting_permission` and `cancelling` become `interrupted` if the instance dies.
    /// A job whose request got a no is `rejected`, and one whose request got none, `unanswered`.
    pub outcome: String,
    /// How a command ended: its exit status, such as `0`, or a signal, such as `SIGKILL`.
    pub exit: Option<String>,
}

impl Entry {
    /// The `exit` of a process that the user has stopped, whichever signal that took.
    pub const STOPPED: &str = "user";
}

impl Workspace {
    /// Adds the entries, or replaces those with the same job id. Now and then it also prunes.
    pub fn record(&self, entries: &[Entry]) -> Result<()> {
        self.write_entries(entries)?;
        let earlier = self.recorded.fetch_add(entries.len(), Ordering::Relaxed);
        if earlier % ENTRIES_PER_PRUNE + entries.len() >= ENTRIES_PER_PRUNE {
            prune_in_background(&self.store);
        }
        Ok(())
    }

    pub(super) fn write_entries(&self, entries: &[Entry]) -> Result<()> {
        let upsert = "INSERT OR REPLACE INTO jobs VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7,
                      max(?8, coalesce((SELECT max(updated) + 1 FROM jobs WHERE project = ?2), 0)),
                      ?9, ?10, ?11, ?12, ?13)";
        self.store.with(|database| {
            let transaction = database.transaction()?;
            for Entry { job, time, tool, summary, approver, outcome, exit } in entries {
                transaction.prepare_cached(upsert)?.execute(params![
                    job.job_id,
                    self.project,
                    self.instance,
                    job.env_id,
                    job.thread_id,
                    job.turn_id,
                    time.as_microsecond(),
                    now(),
                    clip(tool),
                    clip(summary),
                    approver.as_deref().map(clip),
                    clip(outcome),
                    exit,
                ])?;
            }
            transaction.commit()
        })
    }
}

fn clip(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_TEXT_BYTES)]
}
