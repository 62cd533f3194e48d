//! The checkpoints that a restore can go back to.
//!
//! A checkpoint is the point in the record just before a command. The snapshots that release 0.1.0
//! took are checkpoints too. They keep their numbers, and those of the record follow on.

use std::collections::HashSet;

use anyhow::Result;
use jiff::Timestamp;
use rusqlite::{OptionalExtension, Row};
use serde::Serialize;

use super::git_path::GitPath;
use super::objects::ObjectId;
use super::operator::History;
use super::project::{JobRef, time_from_row};
use super::selection::{IN_EFFECT, Made, Span};
use super::step::Step;

/// Of the record's points. Older ones can still be restored from.
const MAX_LISTED: usize = 100;

#[derive(Clone, Debug, Serialize)]
pub struct Checkpoint {
    pub id: i64,
    pub time: Timestamp,
    /// The job that it comes before.
    #[serde(flatten)]
    pub job: JobRef,
    /// That job's arguments in brief, while the record has them.
    pub summary: Option<String>,
    /// How many files the job removed or changed, or how many a snapshot holds.
    pub files: u32,
    /// The top folder of a snapshot.
    #[serde(skip)]
    pub(super) listing: Option<ObjectId>,
}

impl History {
    /// Oldest first: the snapshots, then the commands in effect that removed or changed a file.
    pub fn checkpoints(&self) -> Result<Vec<Checkpoint>> {
        self.catch_up()?;
        let mut seen = HashSet::new();
        let mut commands = self.changes(&format!("{IN_EFFECT} AND by_command"), [])?;
        commands.retain(|made| seen.insert(made.job.job_id.clone()));
        let mut points = Vec::new();
        for made in commands.into_iter().rev() {
            points.extend(self.point_before(made)?);
            if points.len() == MAX_LISTED {
                break;
            }
        }
        Ok(self.snapshots()?.into_iter().chain(points.into_iter().rev()).collect())
    }

    /// Oldest first.
    pub(super) fn snapshots(&self) -> Result<Vec<Checkpoint>> {
        let query = "SELECT checkpoints.*, summary FROM checkpoints LEFT JOIN jobs USING (job)
                     WHERE checkpoints.project = ? ORDER BY id";
        let read = |row: &Row| {
            Ok(Checkpoint {
                id: row.get("id")?,
                time: time_from_row(row)?,
                job: JobRef::from_row(row)?,
                summary: row.get("summary")?,
                files: row.get("files")?,
                listing: row.get("listing")?,
            })
        };
        self.workspace.store.with(|database| {
            database.prepare(query)?.query_map([self.workspace.project], read)?.collect()
        })
    }

    /// The highest number that a snapshot ever had. A change's point is this plus its id.
    pub(super) fn point_offset(&self) -> Result<i64> {
        let query = "SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'checkpoints'";
        self.workspace.store.with(|database| database.query_row(query, [], |row| row.get(0)))
    }

    /// `first` is its job's first change.
    fn point_before(&self, first: Made) -> Result<Option<Checkpoint>> {
        let steps = self.steps(&self.select(&first.job, Span::Job)?)?;
        let losses: HashSet<_> =
            steps.iter().filter(|step| is_loss(step)).map(|step| &step.place.path).collect();
        if losses.is_empty() {
            return Ok(None);
        }
        let query = "SELECT summary FROM jobs WHERE job = ?";
        let summary = self.workspace.store.with(|database| {
            database.query_row(query, [&first.job.job_id], |row| row.get(0)).optional()
        })?;
        Ok(Some(Checkpoint {
            id: self.point_offset()? + first.id,
            time: first.time,
            job: first.job,
            summary,
            files: losses.len() as u32,
            listing: None,
        }))
    }
}

/// Git's own files count only when they are gone with their repository.
fn is_loss(step: &Step) -> bool {
    match GitPath::of(&step.place) {
        _ if step.before.is_none() => false,
        Some(path) => !path.is_inner() && step.after.is_none(),
        None => step.changes_file(),
    }
}
