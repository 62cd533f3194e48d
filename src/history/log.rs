//! Reads the record of jobs, and what they changed.

use anyhow::Result;
use rusqlite::Row;
use serde::Serialize;

use super::contents::Contents;
use super::diff::{ChangedFile, FileDiff};
use super::net::Net;
use super::operator::History;
use super::overview::Overview;
use super::project::{JobRef, time_from_row};
use super::record::Entry;
use super::selection::{IN_EFFECT, Made, Span};

#[derive(Clone, Debug, Serialize)]
pub struct LogEntry {
    #[serde(flatten)]
    pub entry: Entry,
    pub files: Vec<ChangedFile>,
    /// What the files do not show: the refs that moved, and what was not kept.
    pub remarks: Vec<String>,
    pub undone: bool,
}

/// What some changes add up to.
#[derive(Debug)]
pub struct Diff {
    pub files: Vec<FileDiff>,
    pub remarks: Vec<String>,
}

/// How far a reader of the log has got. Start from the default.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cursor(Option<i64>);

impl History {
    /// With a new cursor, the last `limit` jobs. After that, all that were added or updated since:
    /// poll to follow. Either way the oldest comes first.
    pub fn log(&self, cursor: &mut Cursor, limit: usize) -> Result<Vec<LogEntry>> {
        let project = self.workspace.project;
        let limit = i64::try_from(limit).ok().filter(|_| cursor.0.is_none()).unwrap_or(i64::MAX);
        let last_update = "SELECT coalesce(max(updated), 0) FROM jobs WHERE project = ?";
        let query = "SELECT * FROM (
                         SELECT * FROM jobs WHERE project = ? AND updated > ? AND updated <= ?
                         ORDER BY updated DESC LIMIT ?)
                     ORDER BY time, updated";
        let store = &self.workspace.store;
        let newest =
            store.with(|database| database.query_row(last_update, [project], |row| row.get(0)))?;
        // Only now, so that every command which shows as ended shows with its files.
        if let Err(error) = self.catch_up() {
            tracing::warn!("{error:#}");
        }
        let window = (project, cursor.0.unwrap_or(0), newest, limit);
        cursor.0 = Some(newest);
        let entries: Vec<_> = store
            .with(|database| database.prepare(query)?.query_map(window, read_entry)?.collect())?;
        let contents = Contents::hold(store)?;
        entries.into_iter().map(|entry| self.describe(entry, &contents)).collect()
    }

    /// A job's entry, while the record has it, and what it changed, even if that has been undone.
    pub fn show_job(&self, job_id: &str) -> Result<(Option<LogEntry>, Diff)> {
        self.catch_up()?;
        let job = self.job(job_id)?;
        let store = &self.workspace.store;
        let contents = Contents::hold(store)?;
        let query = "SELECT * FROM jobs WHERE job = ?";
        let entry = store.with(|database| {
            database.prepare(query)?.query_map([&job.job_id], read_entry)?.next().transpose()
        })?;
        let entry = entry.map(|entry| self.describe(entry, &contents)).transpose()?;
        let mut diff = self.add_up(&self.changes("job = ?", [&job.job_id])?, &contents)?;
        diff.remarks.extend(self.remarks([&job])?);
        Ok((entry, diff))
    }

    /// The changes that are in effect: all of them, or those that go with a job. With a span and
    /// no id, that is the job of the last change.
    pub fn diff(&self, job_id: Option<&str>, span: Option<Span>) -> Result<Diff> {
        self.catch_up()?;
        let contents = Contents::hold(&self.workspace.store)?;
        let changes = match (span, job_id) {
            (None, _) => self.changes(IN_EFFECT, [])?,
            (Some(span), Some(typed)) => self.select(&self.job(typed)?, span)?,
            (Some(span), None) => match self.last_job(span, &contents)? {
                Some(job) => self.select(&job, span)?,
                None => Vec::new(),
            },
        };
        self.project_diff(&changes, &contents)
    }

    pub(super) fn project_diff(&self, changes: &[Made], contents: &Contents) -> Result<Diff> {
        let mut diff = self.add_up(changes, contents)?;
        // A thread's temporary files are no part of the project.
        let state = crate::fs::resolve(self.workspace.store.dir());
        diff.files.retain(|file| !file.path.starts_with(&state));
        diff.remarks.extend(self.remarks(changes.iter().map(|made| &made.job))?);
        Ok(diff)
    }

    pub(super) fn describe(&self, entry: Entry, contents: &Contents) -> Result<LogEntry> {
        let changes = self.changes("job = ?", [&entry.job.job_id])?;
        let net = Net::of(self.steps(&changes)?, contents);
        let overview = self.overview(&net, &changes, contents);
        let mut files = overview.files();
        files.dedup_by(|later, earlier| later.path == earlier.path);
        let mut remarks = overview.remarks();
        remarks.extend(self.remarks([&entry.job])?);
        let undone = changes.last().is_some_and(|made| made.is_undone);
        Ok(LogEntry { entry, files, remarks, undone })
    }

    fn add_up(&self, changes: &[Made], contents: &Contents) -> Result<Diff> {
        let net = Net::of(self.steps(changes)?, contents);
        let overview = self.overview(&net, changes, contents);
        Ok(Diff { files: overview.diffs(), remarks: overview.remarks() })
    }

    fn overview<'a>(&'a self, net: &'a Net, of: &[Made], contents: &'a Contents) -> Overview<'a> {
        let overview = Overview::of(&net.steps, self.root(), contents);
        overview.listing_git_files(of.iter().all(Made::by_tool))
    }
}

pub(super) fn read_entry(row: &Row) -> rusqlite::Result<Entry> {
    Ok(Entry {
        job: JobRef::from_row(row)?,
        time: time_from_row(row)?,
        tool: row.get("tool")?,
        summary: row.get("summary")?,
        approver: row.get("approver")?,
        outcome: row.get("outcome")?,
        exit: row.get("exit")?,
    })
}
