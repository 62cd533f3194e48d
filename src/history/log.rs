//! Reads the record of jobs.

use anyhow::Result;
use rusqlite::{Connection, Row};
use serde::Serialize;

use super::diff::{ChangedFile, FileDiff, changed_files, diff_steps};
use super::journal;
use super::objects::VersionStore;
use super::project::{JobRef, time_from_row};
use super::record::Entry;
use super::reversal::History;
use super::step::Step;

#[derive(Clone, Debug, Serialize)]
pub struct LogEntry {
    #[serde(flatten)]
    pub entry: Entry,
    pub files: Vec<ChangedFile>,
    pub undone: bool,
}

/// How far a reader of the log has got. Start from the default.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cursor(Option<i64>);

impl History {
    /// With a new cursor, the last `limit` jobs. After that, all that were added or updated since: poll to follow.
    /// Either way the oldest comes first.
    pub fn log(&self, cursor: &mut Cursor, limit: usize) -> Result<Vec<LogEntry>> {
        let project = self.workspace.project;
        let limit =
            if cursor.0.is_some() { i64::MAX } else { limit.try_into().unwrap_or(i64::MAX) };
        let query =
            "SELECT * FROM (SELECT * FROM jobs WHERE project = ? AND updated > ? AND updated <= ?
                     ORDER BY updated DESC LIMIT ?) ORDER BY time, updated";
        self.workspace.store.with(|database| {
            let newest = "SELECT coalesce(max(updated), 0) FROM jobs WHERE project = ?";
            let newest: i64 = database.query_row(newest, [project], |row| row.get(0))?;
            let window = (project, cursor.0.replace(newest).unwrap_or(0), newest, limit);
            database
                .prepare_cached(query)?
                .query_map(window, |row| self.read_entry(database, row))?
                .collect()
        })
    }

    /// What a job changed. Empty for one that wrote no file, or whose change is no longer kept.
    pub fn diff(&self, job_id: &str) -> Result<Vec<FileDiff>> {
        let (job, store) = (self.job(job_id)?, &self.workspace.store);
        let versions = VersionStore::hold(store)?;
        let (steps, _) = store.with(|database| self.steps_of(database, &job))?;
        let objects = versions.reader()?;
        diff_steps(&steps, |version| Ok(objects.read(&version.id)?.into()))
    }

    fn read_entry(&self, database: &Connection, row: &Row) -> rusqlite::Result<LogEntry> {
        let job = JobRef::from_row(row)?;
        let (steps, undone) = self.steps_of(database, &job)?;
        let entry = Entry {
            job,
            time: time_from_row(row)?,
            tool: row.get("tool")?,
            summary: row.get("summary")?,
            approver: row.get("approver")?,
            outcome: row.get("outcome")?,
            exit: row.get("exit")?,
        };
        Ok(LogEntry { entry, files: changed_files(&steps), undone })
    }

    /// Also says whether they have been undone.
    fn steps_of(&self, database: &Connection, job: &JobRef) -> rusqlite::Result<(Vec<Step>, bool)> {
        let query = "SELECT id, state = 'undone' FROM changes WHERE job = ? AND project = ? AND state != 'pending'";
        let (mut steps, mut undone) = (Vec::new(), false);
        let mut changes = database.prepare_cached(query)?;
        for change in
            changes.query_map((&job.job_id, self.workspace.project), |row| row.try_into())?
        {
            let id;
            (id, undone) = change?;
            steps.extend(journal::steps(database, id)?);
        }
        Ok((steps, undone))
    }
}
