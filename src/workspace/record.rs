//! Writes the record of jobs.

use anyhow::Result;
use jiff::Timestamp;
use rusqlite::params;
use serde::Serialize;

use super::project::now;
use super::{JobRef, Workspace};
use crate::store::Store;

/// Longer text is cut, so that the bound on rows is a bound on size.
const MAX_TEXT_BYTES: usize = 1000;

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
    pub outcome: String,
}

impl Workspace {
    /// Adds the entries, or replaces those with the same job id.
    pub fn record(&self, entries: &[Entry]) -> Result<()> {
        let upsert = "INSERT OR REPLACE INTO jobs VALUES (?1, ?2, ?3, ?4, ?5, ?6,
                      max(?7, coalesce((SELECT max(updated) + 1 FROM jobs WHERE project = ?2), 0)), ?8, ?9, ?10, ?11)";
        self.store.with(|database| {
            let transaction = database.transaction()?;
            for Entry { job, time, tool, summary, approver, outcome } in entries {
                transaction.prepare_cached(upsert)?.execute(params![
                    job.job_id,
                    self.project,
                    self.instance,
                    job.thread_id,
                    job.turn_id,
                    time.as_microsecond(),
                    now(),
                    clip(tool),
                    clip(summary),
                    approver.as_deref().map(clip),
                    clip(outcome),
                ])?;
            }
            transaction.commit()
        })
    }
}

fn clip(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_TEXT_BYTES)]
}

/// Marks a dead instance's open jobs, and adds those that changed files but were never recorded.
pub(super) fn close_jobs_of(store: &Store, instance: &str) -> Result<()> {
    let interrupt = "UPDATE jobs SET outcome = 'interrupted', updated = max(updated + 1, ?2)
                     WHERE instance = ?1 AND outcome IN ('running', 'awaiting_permission', 'cancelling')";
    let add = "INSERT OR IGNORE INTO jobs
               SELECT job, project, instance, thread, turn, time, time, iif(undoes = '[]', 'change', 'undo'), '', NULL,
                      'interrupted' FROM changes WHERE instance = ?";
    store.with(|database| {
        database.execute(interrupt, (instance, now()))?;
        database.execute(add, [instance]).map(drop)
    })
}
