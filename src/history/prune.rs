//! Keeps the history within its bounds.

use anyhow::Result;

use super::checkpoint::prune_snapshots;
use super::command::store_abandoned;
use super::journal;
use super::project::now;
use super::recovery::recover_abandoned;
use super::sweep::{BULK_LIMITS, BulkLimits, drop_bulk, sweep};
use crate::linux::RangeLock;
use crate::store::{Store, private_file};

const DAY: i64 = 86_400_000_000;

/// Counts are for each project, sizes for all together.
pub(super) struct Limits {
    /// In microseconds.
    pub age: i64,
    pub jobs: i64,
    pub changes: i64,
    pub change_bytes: i64,
    pub bulk: BulkLimits,
}

pub(super) const LIMITS: Limits = Limits {
    age: 30 * DAY,
    jobs: 10_000,
    changes: 2_000,
    change_bytes: 1 << 30,
    bulk: BULK_LIMITS,
};

/// Drops the oldest history past the limits. It is safe beside running servers, and returns at once
/// if one is pruning.
pub fn prune(store: &Store) -> Result<()> {
    prune_to(store, &LIMITS)
}

/// For a caller that others wait for. The end of the process may cut it short, which does no harm.
pub(super) fn prune_in_background(store: &Store) {
    let store = store.clone();
    let work = move || {
        if let Err(error) = prune(&store) {
            tracing::warn!("cannot prune the history: {error:#}");
        }
    };
    if let Err(error) = std::thread::Builder::new().name("prune".into()).spawn(work) {
        tracing::warn!("cannot start pruning: {error}");
    }
}

pub(super) fn prune_to(store: &Store, limits: &Limits) -> Result<()> {
    let alone = RangeLock::new(private_file(&store.dir().join("prune.lock"))?);
    if !alone.try_take(RangeLock::EVERYTHING)? {
        return Ok(());
    }
    store_abandoned(store);
    recover_abandoned(store)?;
    let oldest = now() - limits.age;
    drop_bulk(store, &limits.bulk)?;
    prune_changes(store, limits, oldest)?;
    sweep(store)?;
    prune_jobs(store, limits, oldest)?;
    prune_snapshots(store, oldest)
}

/// The newest change stays whatever its size. One with only bulk steps counts for nothing here.
fn prune_changes(store: &Store, limits: &Limits, oldest: i64) -> Result<()> {
    let query = "SELECT id FROM (
                     SELECT id, time, state, size > 0 OR bulk_size = 0 AS counts,
                         sum(size > 0 OR bulk_size = 0)
                             OVER (PARTITION BY project ORDER BY id DESC) AS place,
                         sum(size) OVER (ORDER BY id DESC) - size AS newer_bytes
                     FROM changes)
                 WHERE time < ?
                 OR state != 'pending' AND counts AND (place > ? OR newer_bytes > ?)";
    let values = (oldest, limits.changes, limits.change_bytes);
    let due: Vec<i64> = store
        .with(|database| database.prepare(query)?.query_map(values, |row| row.get(0))?.collect())?;
    // One at a time, so that nobody waits long for the database.
    due.into_iter().try_for_each(|change| journal::forget(store, change))
}

fn prune_jobs(store: &Store, limits: &Limits, oldest: i64) -> Result<()> {
    // Asking first takes no write lock, and is much quicker than finding the rows.
    let is_due = "SELECT 1 FROM jobs GROUP BY project HAVING min(updated) < ? OR count(*) > ?";
    let jobs = "DELETE FROM jobs WHERE rowid IN (
                    SELECT rowid FROM jobs JOIN (
                        SELECT project, (SELECT updated FROM jobs WHERE project = each.project
                                         ORDER BY updated DESC LIMIT 1 OFFSET ?2) AS last_dropped
                        FROM jobs AS each GROUP BY project) USING (project)
                    WHERE updated <= max(?1, coalesce(last_dropped, 0)))
                AND job NOT IN (SELECT job FROM changes)";
    let remarks = "DELETE FROM remarks WHERE job NOT IN (SELECT job FROM jobs)
                   AND job NOT IN (SELECT job FROM changes)";
    store.with(|database| {
        if database.prepare(is_due)?.exists((oldest, limits.jobs))? {
            database.execute(jobs, (oldest, limits.jobs))?;
            database.execute(remarks, [])?;
        }
        Ok(())
    })
}
