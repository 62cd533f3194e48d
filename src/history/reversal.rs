//! Carries out an undo or a restore.

use std::collections::{HashMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;

use super::access::OpenedFolders;
use super::check::{Author, Check};
use super::contents::Contents;
use super::diff::{ChangedFile, FileDiff};
use super::error::CommitError;
use super::lock::Lock;
use super::operator::{History, OPERATOR};
use super::overview::Overview;
use super::project::JobRef;
use super::record::Entry;
use super::step::{Step, same_content};
use super::transaction::Transaction;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Run {
    Apply,
    /// Makes the same checks and returns the diffs, but writes nothing.
    Dry,
}

/// What an undo or a restore did, or would do.
#[derive(Debug, Serialize)]
pub struct Reverted {
    /// Undoing this id takes it back. `None` after a dry run, or a restore with nothing to do.
    pub job_id: Option<String>,
    /// The jobs undone, newest first, or the source and the paths of a restore.
    pub summary: String,
    pub files: Vec<ChangedFile>,
    pub remarks: Vec<String>,
    /// Only after a dry run.
    pub diffs: Vec<FileDiff>,
}

/// An undo or a restore, worked out but not yet checked against the disk.
pub(super) struct Reversal {
    pub tool: &'static str,
    pub summary: String,
    pub undoes: Vec<i64>,
    pub steps: Vec<Step>,
    /// The paths that commands changed.
    pub by_commands: HashSet<PathBuf>,
}

impl History {
    pub(super) fn revert(
        &self,
        reversal: Reversal,
        contents: &Contents,
        run: Run,
    ) -> Result<Reverted> {
        let Reversal { tool, summary, undoes, steps, by_commands } = reversal;
        let time = Timestamp::now();
        let _lock = Lock::wait(&self.workspace.store, &steps)?;
        let opened = OpenedFolders::for_steps(&steps);
        let check = Check { author: Author::Operator, contents, opened: &opened };
        let steps = check.run(steps).map_err(explain)?;
        let overview = Overview::of(&steps, self.root(), contents).with_old_files_on_disk();
        let mut reverted = Reverted {
            job_id: None,
            summary,
            files: overview.files(),
            remarks: overview.remarks(),
            diffs: Vec::new(),
        };
        if run == Run::Dry {
            reverted.diffs = overview.diffs();
            return Ok(reverted);
        }
        if undoes.is_empty() && !steps.iter().any(Step::has_effect) {
            return Ok(reverted);
        }
        let job = new_job(tool);
        let detached = names_to_detach(&steps, &by_commands);
        let drafts = &Default::default();
        let transaction =
            Transaction { job: &job, undoes: &undoes, steps, detached, drafts, contents };
        transaction.run(&self.workspace).map_err(explain)?;
        opened.forget();
        reverted.job_id = Some(job.job_id.clone());
        let entry = Entry {
            job,
            time,
            tool: tool.to_owned(),
            summary: reverted.summary.clone(),
            approver: Some(OPERATOR.into()),
            outcome: "completed".into(),
            exit: None,
        };
        // The files are written, so this must not read as a failure. Recovery adds a missing entry.
        if let Err(error) = self.workspace.write_entries(&[entry]) {
            tracing::warn!("{error:#}");
        }
        Ok(reverted)
    }
}

/// An undo or a restore is its own turn.
fn new_job(tool: &str) -> JobRef {
    let id = format!("{tool}-{}", hex::encode(&uuid::Uuid::new_v4().as_bytes()[..5]));
    JobRef { job_id: id.clone(), env_id: OPERATOR.into(), thread_id: OPERATOR.into(), turn_id: id }
}

/// The hard-linked files that must be replaced, because an overwrite would reach other names.
///
/// A command that writes such a file has a step for each of its names. If a name has none, the
/// command only put a link at this path (`ln -f`, `mv`), or the link is someone else's.
fn names_to_detach(steps: &[Step], by_commands: &HashSet<PathBuf>) -> HashSet<PathBuf> {
    let mut files: HashMap<_, Vec<&Step>> = HashMap::new();
    for step in steps {
        if step.before.is_some_and(|before| before.is_file())
            && !same_content(step.before, step.after)
            && let Ok(Some(found)) = step.place.metadata()
            && found.nlink() > 1
        {
            files.entry((found.dev(), found.ino(), found.nlink())).or_default().push(step);
        }
    }
    let mut detached = HashSet::new();
    for ((.., link_count), names) in files {
        let mut votes: HashMap<_, usize> = HashMap::new();
        for after in names.iter().filter_map(|step| step.after).filter(|after| after.is_file()) {
            *votes.entry(after.id).or_default() += 1;
        }
        let has_all_names = names.len() == link_count as usize;
        let is_by_command = names.iter().any(|step| by_commands.contains(&step.place.path));
        let favourite = votes.into_iter().max_by_key(|(id, count)| (*count, *id));
        let shared = favourite.map(|(id, _)| id).filter(|_| has_all_names || !is_by_command);
        let differs = |step: &&Step| step.after.map(|after| after.id) != shared;
        detached.extend(names.into_iter().filter(differs).map(|step| step.place.path.clone()));
    }
    detached
}

fn explain(error: CommitError) -> anyhow::Error {
    match error {
        CommitError::Moved(path) => ChangedSince(path).into(),
        other => other.into(),
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{} has changed since it was looked at, so nothing was touched; try again", .0.display())]
pub(super) struct ChangedSince(pub PathBuf);
