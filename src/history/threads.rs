//! Reads the record by thread, for a reader that follows it and redoes only what has changed.

use anyhow::Result;
use rusqlite::{Params, Row};

use super::contents::Contents;
use super::log::{Diff, LogEntry, read_entry};
use super::operator::History;
use super::record::Entry;
use super::selection::IN_EFFECT;

/// Over some rows of `changes`: a text that differs once one is added, grows or is undone.
const REVISION: &str = "concat_ws(' ', count(*), max(id), max(time), total(size + bulk_size),
                                  total(id * (state = 'done')))";

#[derive(Debug)]
pub struct ThreadRecord {
    /// The job that began last.
    pub last: Entry,
    pub job_count: usize,
}

#[derive(Debug)]
pub struct JobRecord {
    pub entry: Entry,
    /// While it stays the same, so do the job's [`LogEntry`] and its diff.
    pub revision: String,
}

impl History {
    /// Those that ran a job last come first.
    pub fn threads(&self) -> Result<Vec<ThreadRecord>> {
        let query = "SELECT *, max(time), count(*) AS job_count FROM jobs WHERE project = ?
                     GROUP BY thread ORDER BY time DESC";
        let read = |row: &Row| {
            let job_count = row.get::<_, u32>("job_count")? as usize;
            Ok(ThreadRecord { last: read_entry(row)?, job_count })
        };
        let Self { workspace, .. } = self;
        workspace.store.with(|database| {
            database.prepare_cached(query)?.query_map([workspace.project], read)?.collect()
        })
    }

    /// Newest first.
    pub fn thread_jobs(&self, thread_id: &str, limit: usize) -> Result<Vec<JobRecord>> {
        self.job_records("thread = ?", [thread_id], limit)
    }

    pub fn job_record(&self, job_id: &str) -> Result<Option<JobRecord>> {
        Ok(self.job_records("job = ?", [job_id], 1)?.pop())
    }

    /// Adds what the job changed, as far as that has been stored.
    pub fn log_entry(&self, entry: Entry) -> Result<LogEntry> {
        self.describe(entry, &Contents::hold(&self.workspace.store)?)
    }

    /// The thread's changes that are in effect.
    pub fn thread_diff(&self, thread_id: &str) -> Result<Diff> {
        self.catch_up()?;
        let contents = Contents::hold(&self.workspace.store)?;
        let changes = self.changes(&format!("{IN_EFFECT} AND thread = ?"), [thread_id])?;
        self.project_diff(&changes, &contents)
    }

    /// While it stays the same, so do the changes of this thread, or of the whole project.
    pub fn revision(&self, thread_id: Option<&str>) -> Result<String> {
        let query = format!(
            "SELECT {REVISION} FROM changes WHERE project = ?1 AND (?2 IS NULL OR thread = ?2)"
        );
        let values = (self.workspace.project, thread_id);
        let store = &self.workspace.store;
        store.with(|database| database.prepare_cached(&query)?.query_row(values, |row| row.get(0)))
    }

    fn job_records(
        &self,
        condition: &str,
        values: impl Params,
        limit: usize,
    ) -> Result<Vec<JobRecord>> {
        let project = self.workspace.project;
        let query = format!(
            "SELECT *, concat_ws(' ', updated,
                 (SELECT {REVISION} FROM changes WHERE job = latest.job),
                 (SELECT count(*) FROM remarks WHERE job = latest.job)) AS revision
             FROM (SELECT * FROM jobs WHERE project = {project} AND {condition}
                   ORDER BY time DESC LIMIT {limit}) AS latest
             ORDER BY time DESC"
        );
        let read =
            |row: &Row| Ok(JobRecord { entry: read_entry(row)?, revision: row.get("revision")? });
        let store = &self.workspace.store;
        store.with(|database| database.prepare_cached(&query)?.query_map(values, read)?.collect())
    }
}
