//! Keeps the history within its bounds.

use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;

use anyhow::Result;

use super::checkpoint::{all_stores, compact, disk_use};
use super::objects::{FolderLock, VersionStore};
use super::project::now;
use super::recovery::recover_abandoned;
use super::step::Version;
use crate::linux::RangeLock;
use crate::store::{Store, private_file};

const DAY: i64 = 86_400_000_000;

/// How many objects are removed while commits wait.
const SWEEP_BATCH: usize = 256;

/// Counts are for each project, sizes for all together.
pub(super) struct Limits {
    /// In microseconds.
    pub age: i64,
    pub jobs: i64,
    pub changes: i64,
    pub change_bytes: i64,
    pub checkpoints: i64,
    pub checkpoint_bytes: u64,
}

pub(super) const LIMITS: Limits = Limits {
    age: 30 * DAY,
    jobs: 10_000,
    changes: 2_000,
    change_bytes: 1 << 30,
    checkpoints: 100,
    checkpoint_bytes: 4 << 30,
};

/// Drops the oldest history past the limits. It is safe beside running servers, and returns at once if one is pruning.
pub fn prune(store: &Store) -> Result<()> {
    prune_to(store, &LIMITS)
}

pub(super) fn prune_to(store: &Store, limits: &Limits) -> Result<()> {
    let alone = RangeLock::new(private_file(&store.dir().join("prune.lock"))?);
    if !alone.try_take(RangeLock::EVERYTHING)? {
        return Ok(());
    }
    recover_abandoned(store)?;
    let oldest = now() - limits.age;
    // The newest change stays whatever its size, so that a large restore can be undone.
    let changes = "DELETE FROM changes WHERE time < ?1 OR state != 'pending' AND id IN (
                       SELECT id FROM (SELECT id, row_number() OVER (PARTITION BY project ORDER BY id DESC) AS place,
                                              sum(size) OVER (ORDER BY id DESC) - size AS newer_bytes FROM changes)
                       WHERE place > ?2 OR newer_bytes > ?3)";
    let jobs = "DELETE FROM jobs WHERE rowid IN (
                    SELECT rowid FROM jobs JOIN (
                        SELECT project, (SELECT updated FROM jobs WHERE project = each.project
                                         ORDER BY updated DESC LIMIT 1 OFFSET ?2) AS last_dropped
                        FROM jobs AS each GROUP BY project) USING (project)
                    WHERE updated <= max(?1, coalesce(last_dropped, 0)))
                AND job NOT IN (SELECT job FROM changes)";
    // Asking first takes no write lock, and is much quicker than finding the rows.
    let is_due = |table: &str, time: &str, count: i64, also: &str| {
        let query = format!(
            "SELECT 1 FROM {table} GROUP BY project HAVING min({time}) < ? OR count(*) > ? {also}"
        );
        store.with(|database| database.prepare(&query)?.exists((oldest, count)))
    };
    let too_large = format!("OR (SELECT sum(size) FROM changes) > {}", limits.change_bytes);
    if is_due("changes", "time", limits.changes, &too_large)?
        && store.with(|database| {
            database.execute(changes, (oldest, limits.changes, limits.change_bytes))
        })? > 0
    {
        sweep(store)?;
    }
    if is_due("jobs", "updated", limits.jobs, "")? {
        store.with(|database| database.execute(jobs, (oldest, limits.jobs)))?;
    }
    prune_checkpoints(store, limits, oldest)
}

/// Removes the versions that no change names.
fn sweep(store: &Store) -> Result<()> {
    let folder = VersionStore::folder(store);
    let named = || -> Result<HashSet<PathBuf>> {
        let query = "SELECT before FROM steps WHERE before NOT NULL UNION ALL SELECT after FROM steps WHERE after NOT NULL";
        let versions: Vec<Version> = store
            .with(|database| database.prepare(query)?.query_map([], |row| row.get(0))?.collect())?;
        Ok(versions.iter().map(|version| VersionStore::path(&folder, &version.id)).collect())
    };
    let live = named()?;
    let subfolders =
        fs_err::read_dir(&folder)?.flatten().filter_map(|entry| entry.path().read_dir().ok());
    let unnamed: Vec<_> = subfolders
        .flatten()
        .flatten()
        .map(|file| file.path())
        .filter(|path| !live.contains(path))
        .collect();
    for batch in unnamed.chunks(SWEEP_BATCH.max(live.len() / 8)) {
        // A commit may have named one since. With the lock, none is between saving an object and naming it.
        let _alone = FolderLock::exclusive(&folder)?;
        let live = named()?;
        batch
            .iter()
            .filter(|path| !live.contains(*path))
            .for_each(|path| drop(std::fs::remove_file(path)));
    }
    Ok(())
}

fn prune_checkpoints(store: &Store, limits: &Limits, oldest: i64) -> Result<()> {
    let folders = all_stores(store).read_dir().into_iter().flatten().flatten();
    let projects: BTreeSet<i64> =
        folders.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    let census = |project: i64| -> Result<(i64, i64)> {
        let query = "SELECT count(*), coalesce(min(time), 0) FROM checkpoints WHERE project = ?";
        store.with(|database| database.query_row(query, [project], |row| row.try_into()))
    };
    let keep = |project: i64, count: i64, since: i64| {
        let delete = "DELETE FROM checkpoints WHERE project = ?1 AND id NOT IN (
                      SELECT id FROM checkpoints WHERE project = ?1 AND time >= ?3 ORDER BY id DESC LIMIT ?2)";
        store.with(|database| database.execute(delete, (project, count, since)))?;
        compact(store, project)
    };
    for &project in &projects {
        let (count, first) = census(project)?;
        // Compacting copies the whole project, so it makes room for a while.
        if count > limits.checkpoints || first < oldest {
            keep(project, limits.checkpoints * 3 / 4, oldest + limits.age / 10)?;
        }
    }
    loop {
        let sizes: Vec<_> =
            projects.iter().map(|&project| (disk_use(store, project), project)).collect();
        match sizes.iter().max() {
            Some(&(_, largest))
                if sizes.iter().map(|(size, _)| size).sum::<u64>() > limits.checkpoint_bytes =>
            {
                keep(largest, census(largest)?.0 / 2, oldest)?;
            }
            _ => return Ok(()),
        }
    }
}
