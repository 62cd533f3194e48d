//! A project's history as the operator's commands use it, whether or not a server is running.

use std::path::Path;

use anyhow::{Result, bail};

use super::command::await_stored;
use super::project::{JobRef, Workspace, path_number};
use super::recovery::recover_abandoned;
use crate::fs::resolve;
use crate::store::{Instance, Store};

/// The environment, thread and approver of an undo or a restore in the record.
pub const OPERATOR: &str = "operator";

/// Opening one registers an instance, and settles what dead ones left half done.
#[derive(Debug)]
pub struct History {
    pub(super) workspace: Workspace,
    /// A server has its own.
    _instance: Option<Instance>,
}

impl History {
    /// The project with exactly this root.
    pub fn open(store: &Store, root: &Path) -> Result<Self> {
        if !root.try_exists()? {
            let root = resolve(root);
            if has_history(store, &root)? {
                bail!(
                    "{} is gone, but its history is kept; make the folder again with `mkdir`, then \
                     repeat this",
                    root.display()
                );
            }
            bail!("there is no folder {}; check `--root`", root.display());
        }
        let instance = Instance::register(store)?;
        recover_abandoned(store)?;
        let history = Self::within(store, &instance, root)?;
        Ok(Self { _instance: Some(instance), ..history })
    }

    /// For an instance that is registered already, and outlives this.
    pub fn within(store: &Store, instance: &Instance, root: &Path) -> Result<Self> {
        Ok(Self { workspace: Workspace::open(store, instance.id(), root)?, _instance: None })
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

    /// Waits until the changes of every command that has ended are in the database.
    pub(super) fn catch_up(&self) -> Result<()> {
        await_stored(&self.workspace.store, self.workspace.project)
    }

    /// Finds a job of this project by its id, or by a start of it that no other shares.
    pub(super) fn job(&self, typed: &str) -> Result<JobRef> {
        let query = "SELECT job, env, thread, turn FROM (
                         SELECT job, env, thread, turn, project FROM jobs
                         UNION ALL SELECT job, env, thread, turn, project FROM changes)
                     WHERE project = ? AND instr(job, ?) = 1
                     GROUP BY job ORDER BY length(job) LIMIT 2";
        let typed = typed.trim();
        let values = (self.workspace.project, typed);
        let found: Vec<JobRef> = self.workspace.store.with(|database| {
            database.prepare(query)?.query_map(values, JobRef::from_row)?.collect()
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
}

fn has_history(store: &Store, root: &Path) -> Result<bool> {
    let known = "SELECT 1 FROM jobs WHERE project = ?1
                 UNION ALL SELECT 1 FROM changes WHERE project = ?1
                 UNION ALL SELECT 1 FROM checkpoints WHERE project = ?1";
    store.with(|database| database.prepare_cached(known)?.exists([path_number(root)]))
}
