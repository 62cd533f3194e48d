//! The rows that describe changes.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use rusqlite::{Connection, OptionalExtension, Row, params};

use super::project::{JobRef, Workspace, now, path_bytes};
use super::step::{Step, Version};
use crate::fs::ConfinedPath;
use crate::store::Store;

/// A larger change by a command, an undo or a restore is bulk, and ages out by a budget of its own.
pub(super) const MAX_ORDINARY_BYTES: u64 = 64 << 20;

/// A change that is journalled and may be partly written.
pub(super) struct Pending {
    pub id: i64,
    pub time: i64,
    pub steps: Vec<Step>,
}

/// A step's change and position.
pub(super) type StepKey = (i64, i64);

pub(super) fn begin(
    at: &Workspace,
    job: &JobRef,
    undoes: &[i64],
    steps: Vec<Step>,
    size: usize,
) -> Result<Pending> {
    let (time, undoes) = (now(), serde_json::to_string(undoes)?);
    at.store.with(|database| {
        let transaction = database.transaction()?;
        let change = "INSERT INTO changes (project, instance, job, env, thread, turn, time, state, undoes, size)
                      VALUES (?, ?, ?, ?, ?, ?, ?, 'pending', ?, ?)";
        let values = params![
            at.project,
            at.instance,
            job.job_id,
            job.env_id,
            job.thread_id,
            job.turn_id,
            time,
            undoes,
            size as i64
        ];
        let id = transaction.prepare_cached(change)?.insert(values)?;
        for (position, step) in (0i64..).zip(&steps) {
            let (base, path) = (path_bytes(&step.place.base), path_bytes(&step.place.path));
            let moved_from = step.moved_from.as_deref().map(path_bytes);
            let values = params![id, position, base, path, moved_from, step.before, step.after];
            let step = "INSERT INTO steps (change, position, base, path, moved_from, before, after)
                        VALUES (?, ?, ?, ?, ?, ?, ?)";
            transaction.prepare_cached(step)?.execute(values)?;
        }
        // An undo or a restore is its own turn.
        if job.turn_id == job.job_id && size as u64 > MAX_ORDINARY_BYTES {
            let row = "UPDATE changes SET bulk_size = size, size = 0 WHERE id = ?";
            transaction.execute(row, [id])?;
            transaction.execute("UPDATE steps SET bulk = 1 WHERE change = ?", [id])?;
        }
        transaction.commit()?;
        Ok(Pending { id, time, steps })
    })
}

/// Marks the change as done. If it is an undo, what it took back is undone, what those took back is done, and so on.
pub(super) fn finish(store: &Store, id: i64) -> Result<()> {
    store.with(|database| {
        let transaction = database.transaction()?;
        let mut queue = vec![(id, true)];
        while let Some((id, done)) = queue.pop() {
            let state = if done { "done" } else { "undone" };
            transaction
                .prepare_cached("UPDATE changes SET state = ? WHERE id = ?")?
                .execute((state, id))?;
            let mut targets = transaction.prepare_cached(
                "SELECT value FROM changes, json_each(undoes) WHERE changes.id = ?",
            )?;
            for target in targets.query_map([id], |row| row.get(0))? {
                queue.push((target?, !done));
            }
        }
        transaction.commit()
    })
}

pub(super) fn forget(store: &Store, id: i64) -> Result<()> {
    store.with(|database| database.execute("DELETE FROM changes WHERE id = ?", [id])).map(drop)
}

pub(super) fn pending(store: &Store, instance: &str) -> Result<Vec<Pending>> {
    store.with(|database| {
        let mut changes = database
            .prepare("SELECT id, time FROM changes WHERE state = 'pending' AND instance = ? ORDER BY id DESC")?;
        let read = |row: &Row| Ok(Pending { id: row.get(0)?, time: row.get(1)?, steps: steps(database, row.get(0)?)? });
        changes.query_map([instance], read)?.collect()
    })
}

pub(super) fn is_pending(store: &Store, id: i64) -> Result<bool> {
    store.with(|database| {
        database.prepare("SELECT 1 FROM changes WHERE id = ? AND state = 'pending'")?.exists([id])
    })
}

pub(super) fn steps(database: &Connection, change: i64) -> rusqlite::Result<Vec<Step>> {
    let mut steps =
        database.prepare_cached("SELECT * FROM steps WHERE change = ? ORDER BY position")?;
    steps.query_map([change], read_step)?.collect()
}

/// The job's step for `path`, unless a later change has touched that path.
pub(super) fn latest_step(
    store: &Store,
    job_id: &str,
    path: &Path,
) -> Result<Option<(StepKey, Step)>> {
    let query = "SELECT steps.* FROM changes JOIN steps ON change = id WHERE job = ?1 AND path = ?2 AND state = 'done'
                 AND NOT EXISTS (SELECT 1 FROM steps AS later WHERE later.change > changes.id AND later.path = ?2)";
    let read = |row: &Row| Ok(((row.get("change")?, row.get("position")?), read_step(row)?));
    store.with(|database| {
        database.prepare_cached(query)?.query_row((job_id, path_bytes(path)), read).optional()
    })
}

/// What file tools did at or beneath `path` after the time `since`, oldest first, but for what has been undone.
pub(super) fn tool_steps(at: &Workspace, path: &Path, since: i64) -> Result<Vec<Step>> {
    // An undo or a restore is its own turn.
    let query = "SELECT steps.* FROM changes JOIN steps ON change = id
                 WHERE project = ?1 AND time > ?2 AND state = 'done' AND turn != job
                 AND substr(path, 1, length(?3)) = ?3 ORDER BY id, position";
    let mut steps: Vec<Step> = at.store.with(|database| {
        database
            .prepare_cached(query)?
            .query_map((at.project, since, path_bytes(path)), read_step)?
            .collect()
    })?;
    steps.retain(|step| step.place.path.starts_with(path) && !step.is_folder());
    Ok(steps)
}

pub(super) fn amend(
    store: &Store,
    (change, position): StepKey,
    after: Version,
    size: usize,
) -> Result<()> {
    store.with(|database| {
        let transaction = database.transaction()?;
        transaction.execute(
            "UPDATE steps SET after = ? WHERE change = ? AND position = ?",
            (after, change, position),
        )?;
        transaction
            .execute("UPDATE changes SET size = size + ? WHERE id = ?", (size as i64, change))?;
        transaction.commit()
    })
}

pub(super) fn read_step(row: &Row) -> rusqlite::Result<Step> {
    let path = |bytes: Vec<u8>| PathBuf::from(OsString::from_vec(bytes));
    Ok(Step {
        place: ConfinedPath { base: path(row.get("base")?), path: path(row.get("path")?) },
        moved_from: row.get::<_, Option<_>>("moved_from")?.map(path),
        before: row.get("before")?,
        after: row.get("after")?,
    })
}
