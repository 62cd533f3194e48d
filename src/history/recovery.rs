//! Settles what dead servers left half done.

use anyhow::Result;

use super::error::CommitError;
use super::journal::{self, Pending};
use super::lock::Lock;
use super::rollback::Interrupted;
use crate::store::{Store, is_alive};

const IS_OPEN: &str = "outcome IN ('running', 'awaiting_permission', 'cancelling')";

/// Settles what a dead instance left half done, and closes its jobs in the record.
pub fn recover(store: &Store, dead_instance_id: &str) -> Result<()> {
    let mut failure = None;
    for pending in journal::pending(store, dead_instance_id)? {
        match settle(store, &pending) {
            // It stays pending, and is settled once its project is back.
            Ok(()) | Err(CommitError::Unreachable(_)) => {}
            Err(error) => failure = Some(error),
        }
    }
    close_jobs_of(store, dead_instance_id)?;
    failure.map_or(Ok(()), |error| Err(error.into()))
}

fn settle(store: &Store, pending: &Pending) -> Result<(), CommitError> {
    let _lock = Lock::wait(store, &pending.steps)?;
    if !journal::is_pending(store, pending.id)? {
        return Ok(());
    }
    Interrupted::survey(store, pending)?.settle()
}

/// Recovers for every instance that has gone and left work open, whether or not it has been reaped.
pub fn recover_abandoned(store: &Store) -> Result<()> {
    let query = format!(
        "SELECT instance FROM changes WHERE state = 'pending' OR job NOT IN (SELECT job FROM jobs)
         UNION SELECT instance FROM jobs WHERE {IS_OPEN}"
    );
    let instances: Vec<String> = store
        .with(|database| database.prepare(&query)?.query_map([], |row| row.get(0))?.collect())?;
    for instance in instances {
        // One project that cannot be put back must not stop the work on the others.
        if !is_alive(store.dir(), &instance)?
            && let Err(error) = recover(store, &instance)
        {
            tracing::warn!("cannot settle an interrupted change: {error:#}");
        }
    }
    Ok(())
}

/// Marks a dead instance's open jobs, and adds those that changed files but were never recorded.
fn close_jobs_of(store: &Store, instance: &str) -> Result<()> {
    let interrupt =
        format!("UPDATE jobs SET outcome = 'interrupted' WHERE instance = ? AND {IS_OPEN}");
    let add = "INSERT OR IGNORE INTO jobs
               SELECT job, project, instance, env, thread, turn, time, time,
                      'unknown', '', NULL, 'interrupted', NULL
               FROM changes WHERE instance = ?";
    store.with(|database| {
        database.execute(&interrupt, [instance])?;
        database.execute(add, [instance]).map(drop)
    })
}
