//! Frees space in the store of versions: drops old bulk steps, and removes what no step names.

use std::path::Path;

use anyhow::Result;
use rusqlite::Connection;

use super::objects::{FolderLock, ObjectId, VersionStore};
use super::step::Version;
use crate::store::Store;

/// How many versions are removed while commits wait.
const SWEEP_BATCH: usize = 256;

pub(super) struct BulkLimits {
    /// For all projects together.
    pub bytes: i64,
    /// Of a project's changes that have only bulk steps. Those with originals are counted apart.
    pub changes: i64,
}

pub(super) const BULK_LIMITS: BulkLimits = BulkLimits { bytes: 4 << 30, changes: 500 };

/// Drops the oldest bulk steps past the limits, and returns their versions. What commands made
/// pushes out no version that they did not make. The newest change stays whatever its size.
pub(super) fn drop_bulk(store: &Store, limits: &BulkLimits) -> Result<Vec<ObjectId>> {
    let query = "SELECT id FROM (
                     SELECT id, state, size,
                         row_number() OVER (ORDER BY time DESC, id DESC) = 1 AS is_newest,
                         sum(size = 0)
                             OVER (PARTITION BY project, has_originals ORDER BY id DESC) AS place,
                         sum(bulk_size)
                             OVER (ORDER BY has_originals DESC, time DESC, id DESC)
                             - bulk_size AS ahead
                     FROM changes WHERE bulk_size > 0)
                 WHERE state != 'pending' AND NOT is_newest
                 AND (ahead > ? OR size = 0 AND place > ?)";
    let due: Vec<i64> = store.with(|database| {
        let mut query = database.prepare_cached(query)?;
        query.query_map((limits.bytes, limits.changes), |row| row.get(0))?.collect()
    })?;
    let mut dropped = Vec::new();
    for change in due {
        dropped.extend(store.with(|database| drop_bulk_of(database, change))?);
    }
    Ok(dropped)
}

fn drop_bulk_of(database: &mut Connection, change: i64) -> rusqlite::Result<Vec<ObjectId>> {
    let transaction = database.transaction()?;
    let steps: Vec<(Option<Version>, Option<Version>)> = transaction
        .prepare("DELETE FROM steps WHERE change = ? AND bulk RETURNING before, after")?
        .query_map([change], |row| row.try_into())?
        .collect::<Result<_, _>>()?;
    let remark = "INSERT OR IGNORE INTO remarks (job, project, text)
                  SELECT job, project, 'its changes to ignored or large files have aged out'
                  FROM changes WHERE id = ?";
    transaction.execute(remark, [change])?;
    transaction.execute("UPDATE changes SET bulk_size = 0 WHERE id = ?", [change])?;
    let empty = "DELETE FROM changes WHERE id = ?1
                 AND NOT EXISTS (SELECT 1 FROM steps WHERE change = ?1)";
    transaction.execute(empty, [change])?;
    transaction.commit()?;
    let versions = steps.into_iter().flat_map(|(before, after)| [before, after]).flatten();
    Ok(versions.map(|version| version.id).collect())
}

/// Removes those of the versions that no step names. It stops if the store is in use.
pub(super) fn sweep_if_idle(store: &Store, versions: &[ObjectId]) -> Result<()> {
    let folder = VersionStore::folder(store);
    for batch in versions.chunks(SWEEP_BATCH) {
        let Some(_alone) = FolderLock::try_exclusive(&folder)? else { break };
        for id in batch {
            if !is_named(store, id)? {
                VersionStore::paths(&folder, id).iter().for_each(|path| remove(path));
            }
        }
    }
    Ok(())
}

/// Removes every version that no step names, and the drafts that a kill left.
pub(super) fn sweep(store: &Store) -> Result<()> {
    let folder = VersionStore::folder(store);
    let is_in_use = |path: &Path| id_of(path).map_or(Ok(false), |id| is_named(store, &id));
    let mut unnamed = Vec::new();
    let subfolders = folder.read_dir().into_iter().flatten().flatten();
    for file in subfolders.filter_map(|entry| entry.path().read_dir().ok()).flatten().flatten() {
        if !is_in_use(&file.path())? {
            unnamed.push(file.path());
        }
    }
    for batch in unnamed.chunks(SWEEP_BATCH) {
        // A commit may have named one since. With the lock, none is between saving and naming.
        let _alone = FolderLock::exclusive(&folder)?;
        for path in batch {
            if !is_in_use(path)? {
                remove(path);
            }
        }
    }
    Ok(())
}

fn is_named(store: &Store, id: &ObjectId) -> Result<bool> {
    let query = "SELECT 1 FROM steps WHERE before NOT NULL AND substr(before, 5) = ?1
                 UNION ALL SELECT 1 FROM steps WHERE after NOT NULL AND substr(after, 5) = ?1";
    store.with(|database| database.prepare_cached(query)?.exists([id]))
}

/// A plain version's name is its id. A blob's first byte is the name of its folder.
fn id_of(path: &Path) -> Option<ObjectId> {
    let name = path.file_name()?.to_str()?;
    let folder = path.parent()?.file_name()?.to_str()?;
    let decode = |text: &str| hex::decode(text).ok()?.try_into().ok();
    decode(name).or_else(|| decode(&format!("{folder}{name}")))
}

fn remove(path: &Path) {
    let _ = std::fs::remove_file(path);
}
