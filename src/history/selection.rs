//! Picks the changes that a command of the operator's is about.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use anyhow::Result;
use jiff::Timestamp;
use rusqlite::{Params, Row};

use super::contents::Contents;
use super::journal;
use super::net::Net;
use super::operator::{History, OPERATOR};
use super::project::{JobRef, STANDALONE_TURN, time_from_row};
use super::step::Step;

/// In standalone mode, a pause this long (in microseconds) between jobs stands for a turn's end.
const QUIET_TIME: i64 = 60_000_000;

/// Neither undone nor an undo. An undo and what it took back cancel out.
pub(super) const IN_EFFECT: &str = "state = 'done' AND undoes = '[]'";

/// Which changes go with a job.
#[derive(Clone, Copy, Debug)]
pub enum Span {
    Job,
    /// Those of the job's turn.
    Turn,
    /// Those of the job and of every job that began after it, in any thread.
    Since,
}

/// A row of `changes`.
#[derive(Clone, Debug)]
pub(super) struct Made {
    pub id: i64,
    pub job: JobRef,
    pub time: Timestamp,
    /// When its job began, in microseconds.
    began: i64,
    pub by_command: bool,
    pub is_undone: bool,
}

impl Made {
    pub fn by_tool(&self) -> bool {
        !self.by_command && self.job.env_id != OPERATOR
    }

    /// Sorts as the log does. A process that goes on writing does not get ahead of later jobs.
    pub fn order(&self) -> (i64, i64) {
        (self.began, self.id)
    }
}

/// One change of each job, starting with the job that began last.
pub(super) fn jobs_newest_first(changes: &[Made]) -> Vec<&Made> {
    let mut jobs: Vec<_> = changes.iter().collect();
    jobs.sort_by_key(|made| Reverse(made.order()));
    let mut seen = HashSet::new();
    jobs.retain(|made| seen.insert(&made.job.job_id));
    jobs
}

impl History {
    /// Oldest first.
    pub(super) fn changes(&self, condition: &str, values: impl Params) -> Result<Vec<Made>> {
        let project = self.workspace.project;
        let query = format!(
            "SELECT *, coalesce((SELECT time FROM jobs WHERE job = changes.job), time) AS began
             FROM changes WHERE project = {project} AND state != 'pending' AND {condition}
             ORDER BY id"
        );
        let read = |row: &Row| {
            Ok(Made {
                id: row.get("id")?,
                job: JobRef::from_row(row)?,
                time: time_from_row(row)?,
                began: row.get("began")?,
                by_command: row.get("by_command")?,
                is_undone: row.get::<_, String>("state")? == "undone",
            })
        };
        let store = &self.workspace.store;
        store.with(|database| database.prepare_cached(&query)?.query_map(values, read)?.collect())
    }

    /// Those that have not been undone, oldest first.
    pub(super) fn select(&self, job: &JobRef, span: Span) -> Result<Vec<Made>> {
        match span {
            Span::Job => self.changes("state = 'done' AND job = ?", [&job.job_id]),
            Span::Turn if job.turn_id == STANDALONE_TURN => {
                let burst = self.burst_around(job)?;
                let mut changes = self.changes("state = 'done' AND turn = ?", [STANDALONE_TURN])?;
                changes.retain(|made| burst.contains(&made.job.job_id));
                Ok(changes)
            }
            Span::Turn => self.changes(
                "state = 'done' AND env = ? AND thread = ? AND turn = ?",
                [&job.env_id, &job.thread_id, &job.turn_id],
            ),
            Span::Since => {
                let condition = format!(
                    "{IN_EFFECT} AND
                     coalesce((SELECT time FROM jobs WHERE job = changes.job), time) >= coalesce(
                         (SELECT time FROM jobs WHERE job = ?1),
                         (SELECT min(time) FROM changes WHERE job = ?1))"
                );
                self.changes(&condition, [&job.job_id])
            }
        }
    }

    /// Of the jobs that left a difference which is still in effect, the one that began last. A
    /// restore is no turn of the AI's.
    pub(super) fn last_job(&self, span: Span, contents: &Contents) -> Result<Option<JobRef>> {
        let mut changes = self.changes(IN_EFFECT, [])?;
        changes.retain(|made| !matches!(span, Span::Turn) || made.job.env_id != OPERATOR);
        for made in jobs_newest_first(&changes) {
            let steps = self.live_steps(&self.select(&made.job, Span::Job)?)?;
            if !Net::of(steps, contents).steps.is_empty() {
                return Ok(Some(made.job.clone()));
            }
        }
        Ok(None)
    }

    pub(super) fn steps<'a>(
        &self,
        changes: impl IntoIterator<Item = &'a Made>,
    ) -> Result<Vec<Step>> {
        let mut steps = Vec::new();
        for made in changes {
            steps.extend(self.workspace.store.with(|database| journal::steps(database, made.id))?);
        }
        Ok(steps)
    }

    /// Leaves out the steps in a thread's temporary folder that has since been removed.
    pub(super) fn live_steps(&self, changes: &[Made]) -> Result<Vec<Step>> {
        let mut steps = self.steps(changes)?;
        let mut is_live = HashMap::new();
        steps.retain(|Step { place, .. }| {
            place.base == self.root()
                || place.base.ends_with(".git")
                || *is_live.entry(place.base.clone()).or_insert_with(|| place.base.exists())
        });
        Ok(steps)
    }

    /// What the record says of these jobs besides their steps, each line once.
    pub(super) fn remarks<'a>(
        &self,
        jobs: impl IntoIterator<Item = &'a JobRef>,
    ) -> Result<Vec<String>> {
        let query = "SELECT text FROM remarks WHERE job = ? ORDER BY rowid";
        let mut remarks = Vec::new();
        for job in jobs {
            let own: Vec<String> = self.workspace.store.with(|database| {
                database
                    .prepare_cached(query)?
                    .query_map([&job.job_id], |row| row.get(0))?
                    .collect()
            })?;
            remarks.extend(own);
        }
        let mut seen = HashSet::new();
        remarks.retain(|text| seen.insert(text.clone()));
        Ok(remarks)
    }

    /// The jobs that one server ran around `job`, with no quiet time between them.
    fn burst_around(&self, job: &JobRef) -> Result<HashSet<String>> {
        let query = "WITH spans AS (
                         SELECT job, instance, env, thread, time, updated FROM jobs
                         WHERE project = ?1
                         UNION ALL SELECT job, instance, env, thread, time, time FROM changes
                         WHERE project = ?1 AND job NOT IN (SELECT job FROM jobs))
                     SELECT job, min(time), max(updated) FROM spans
                     WHERE (instance, env, thread) =
                         (SELECT instance, env, thread FROM spans WHERE job = ?2)
                     GROUP BY job ORDER BY 2";
        let values = (self.workspace.project, &job.job_id);
        let spans: Vec<(String, i64, i64)> = self.workspace.store.with(|database| {
            database.prepare(query)?.query_map(values, |row| row.try_into())?.collect()
        })?;
        let mut burst = HashSet::new();
        let mut busy_until = 0;
        for (id, start, end) in spans {
            if start - busy_until > QUIET_TIME {
                if burst.contains(&job.job_id) {
                    break;
                }
                burst.clear();
            }
            busy_until = end.max(busy_until);
            burst.insert(id);
        }
        Ok(burst)
    }
}
