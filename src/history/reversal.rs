//! A project's history as the operator's commands use it, whether or not a server is running.

use std::borrow::Cow;
use std::collections::HashMap;
use std::path::Path;

use anyhow::{Result, bail};
use jiff::Timestamp;
use serde::Serialize;

use super::diff::{ChangedFile, FileDiff, changed_files, diff_steps};
use super::error::CommitError;
use super::found::Found;
use super::lock::Lock;
use super::objects::Objects;
use super::project::{JobRef, Workspace, path_number};
use super::record::Entry;
use super::recovery::recover_abandoned;
use super::step::{Step, Version, paths_of};
use super::transaction::verify;
use crate::fs::resolve;
use crate::store::{Instance, Store};

/// The environment, thread and approver of an undo or a restore in the record.
const OPERATOR: &str = "operator";

/// Opening one registers an instance, and settles what dead ones left half done.
#[derive(Debug)]
pub struct History {
    pub(super) workspace: Workspace,
    _instance: Instance,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Run {
    Apply,
    /// Makes the same checks and returns the diffs, but writes nothing.
    Dry,
}

/// What an undo or a restore did, or would do.
#[derive(Debug, Serialize)]
pub struct Reverted {
    /// Undoing this id takes it back. `None` after a dry run, or a restore that found nothing to do.
    pub job_id: Option<String>,
    /// The jobs undone, newest first, or the checkpoint and paths restored.
    pub summary: String,
    pub files: Vec<ChangedFile>,
    /// Only after a dry run.
    pub diffs: Vec<FileDiff>,
}

/// An undo or a restore, worked out but not yet checked against the disk.
pub(super) struct Reversal<'a> {
    pub tool: &'static str,
    pub summary: String,
    pub undoes: Vec<i64>,
    pub steps: Vec<Step>,
    pub objects: &'a Objects,
}

impl History {
    /// The project with exactly this root.
    pub fn open(store: &Store, root: &Path) -> Result<Self> {
        if !root.try_exists()? {
            let root = resolve(root);
            if has_history(store, &root)? {
                bail!(
                    "{} is gone, but its history is kept; make the folder again with `mkdir`, then repeat this",
                    root.display()
                );
            }
            bail!("there is no folder {}; check `--root`", root.display());
        }
        let instance = Instance::register(store)?;
        recover_abandoned(store)?;
        Ok(Self { workspace: Workspace::open(store, instance.id(), root)?, _instance: instance })
    }

    /// The nearest project with a history at or above `directory`, or else `directory` itself.
    pub fn find(store: &Store, directory: &Path) -> Result<Self> {
        let directory = fs_err::canonicalize(directory)?;
        for root in directory.ancestors() {
            if has_history(store, root)? {
                return Self::open(store, root);
            }
        }
        Self::open(store, &directory)
    }

    pub fn root(&self) -> &Path {
        self.workspace.root()
    }

    /// Finds a job of this project by its id, or by a start of it that no other shares.
    pub(super) fn job(&self, typed: &str) -> Result<JobRef> {
        let query = "SELECT job, env, thread, turn FROM (SELECT job, env, thread, turn, project FROM jobs
                     UNION ALL SELECT job, env, thread, turn, project FROM changes)
                     WHERE project = ? AND instr(job, ?) = 1 GROUP BY job ORDER BY length(job) LIMIT 2";
        let typed = typed.trim();
        let found: Vec<JobRef> = self.workspace.store.with(|database| {
            database
                .prepare(query)?
                .query_map((self.workspace.project, typed), JobRef::from_row)?
                .collect()
        })?;
        match found.first().filter(|_| !typed.is_empty()) {
            Some(job) if found.len() == 1 || job.job_id == typed => Ok(job.clone()),
            Some(_) => bail!("several jobs start with `{typed}`; give more of the id"),
            None => bail!(
                "{} has no job `{typed}`; `notioncode log` lists its jobs",
                self.root().display()
            ),
        }
    }

    pub(super) fn revert(&self, reversal: Reversal, run: Run) -> Result<Reverted> {
        let Reversal { tool, summary, undoes, mut steps, objects } = reversal;
        let explain = |error| match error {
            CommitError::Moved(path) => changed_since(&path),
            other => other.into(),
        };
        let source = |version: Version| objects.read(&version.id).map(Cow::Owned);
        let mut reverted =
            Reverted { job_id: None, summary, files: changed_files(&steps), diffs: Vec::new() };
        if run == Run::Dry {
            let mut files = steps.iter_mut().filter(|step| !step.is_folder());
            files.try_for_each(|step| verify(step).map(drop)).map_err(explain)?;
            let on_disk: HashMap<_, _> =
                steps.iter().filter_map(|step| Some((step.before?.id, &step.place))).collect();
            reverted.diffs = diff_steps(&steps, |version| match on_disk.get(&version.id) {
                Some(place) => {
                    Ok(Found::at(place)?.map(|found| found.bytes).unwrap_or_default().into())
                }
                None => source(version),
            })?;
        } else if !steps.is_empty() || !undoes.is_empty() {
            let id = format!("{tool}-{}", hex::encode(&uuid::Uuid::new_v4().as_bytes()[..5]));
            let job = JobRef {
                job_id: id.clone(),
                env_id: OPERATOR.into(),
                thread_id: OPERATOR.into(),
                turn_id: id.clone(),
            };
            let (time, _lock) =
                (Timestamp::now(), Lock::wait(&self.workspace.store, &paths_of(&steps))?);
            self.workspace.transact(&job, &undoes, steps, &source).map_err(explain)?;
            let (tool, summary) = (tool.to_owned(), reverted.summary.clone());
            let entry = Entry {
                job,
                time,
                tool,
                summary,
                approver: Some(OPERATOR.into()),
                outcome: "completed".into(),
                exit: None,
            };
            // The files are written, so this must not read as a failure. Recovery adds a missing entry.
            if let Err(error) = self.workspace.write_entries(&[entry]) {
                tracing::warn!("{error:#}");
            }
            reverted.job_id = Some(id);
        }
        Ok(reverted)
    }
}

fn has_history(store: &Store, root: &Path) -> Result<bool> {
    let known =
        "SELECT 1 FROM jobs WHERE project = ?1 UNION ALL SELECT 1 FROM changes WHERE project = ?1
                 UNION ALL SELECT 1 FROM checkpoints WHERE project = ?1";
    store.with(|database| database.prepare_cached(known)?.exists([path_number(root)]))
}

pub(super) fn changed_since(path: &Path) -> anyhow::Error {
    anyhow::anyhow!(
        "{} has changed since, so nothing was touched; undo the later change first, bring the file back with \
         `notioncode restore PATH`, or take back another job with `notioncode undo JOB_ID`",
        path.display()
    )
}
