//! Settles what dead servers left half done.

use anyhow::Result;

use super::journal;
use super::lock::Lock;
use super::rollback::{Progress, roll_back, survey};
use super::step::paths_of;
use super::writer::Writer;
use crate::store::{Store, is_alive};

const IS_OPEN: &str = "outcome IN ('running', 'awaiting_permission', 'cancelling')";

/// Settles what a dead instance left half done, and closes its jobs in the record.
pub fn recover(store: &Store, dead_instance_id: &str) -> Result<()> {
    for pending in journal::pending(store, dead_instance_id)? {
        let _lock = Lock::wait(store, &paths_of(&pending.steps))?;
        if !journal::is_pending(store, pending.id)? {
            continue;
        }
        let progress = survey(store, &pending)?;
        let unfinished =
            progress.iter().any(|state| matches!(state, Progress::Untouched | Progress::Torn(_)));
        if unfinished || !progress.iter().any(|state| matches!(state, Progress::Written(_))) {
            roll_back(store, &pending, &progress)?;
        } else {
            // Every file is written, and someone may have built on that since. Only folders can be left to remove.
            let folders: Vec<_> = pending
                .steps
                .iter()
                .filter(|step| step.is_folder() && step.after.is_none())
                .cloned()
                .collect();
            Writer { steps: &folders, token: pending.time, source: &|_| Ok(Default::default()) }
                .run()?;
            journal::finish(store, pending.id)?;
        }
    }
    close_jobs_of(store, dead_instance_id)
}

/// Recovers for every instance that has gone and left work open, whether or not it has been reaped.
pub(super) fn recover_abandoned(store: &Store) -> Result<()> {
    let query = format!(
        "SELECT instance FROM changes WHERE state = 'pending' OR job NOT IN (SELECT job FROM jobs)
         UNION SELECT instance FROM jobs WHERE {}",
        IS_OPEN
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
               SELECT job, project, instance, env, thread, turn, time, time, 'unknown', '', NULL, 'interrupted', NULL
               FROM changes WHERE instance = ?";
    store.with(|database| {
        database.execute(&interrupt, [instance])?;
        database.execute(add, [instance]).map(drop)
    })
}
