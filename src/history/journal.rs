//! The rows that describe changes.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use rusqlite::{Connection, Row, params};

use super::project::{JobRef, Workspace, now, path_bytes};
use super::step::Step;
use crate::fs::ConfinedPath;
use crate::store::Store;

/// A larger change by a command, an undo or a restore is bulk, and ages out by a budget of its own.
pub(super) const MAX_ORDINARY_BYTES: u64 = 64 << 20;

/// A huge change is journalled this many steps at a time, so that it holds up no other project.
const BATCH_STEPS: usize = 1000;
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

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
    let time = now();
    let undoes = serde_json::to_string(undoes)?;
    // An undo or a restore is its own turn.
    let is_bulk = job.turn_id == job.job_id && size as u64 > MAX_ORDINARY_BYTES;
    let (size, bulk_size) = if is_bulk { (0, size as i64) } else { (size as i64, 0) };
    let change = "INSERT INTO changes
                  (project, instance, job, env, thread, turn, time, state, undoes, size, bulk_size)
                  VALUES (?, ?, ?, ?, ?, ?, ?, 'pending', ?, ?, ?)";
    let JobRef { job_id, env_id, thread_id, turn_id } = job;
    let mut batches = steps.chunks(BATCH_STEPS);
    let id = at.store.with(|database| {
        let transaction = database.transaction()?;
        let Workspace { project, instance, .. } = at;
        let values =
            (project, instance, job_id, env_id, thread_id, turn_id, time, undoes, size, bulk_size);
        let id = transaction.prepare_cached(change)?.insert(values)?;
        insert_steps(&transaction, (id, 0), batches.next().unwrap_or_default(), is_bulk)?;
        transaction.commit()?;
        Ok(id)
    })?;
    for (position, batch) in (0..).step_by(BATCH_STEPS).skip(1).zip(batches) {
        let started = Instant::now();
        let inserted = at.store.with(|database| {
            let transaction = database.transaction()?;
            insert_steps(&transaction, (id, position), batch, is_bulk)?;
            transaction.commit()
        });
        inserted.inspect_err(|_| drop(forget(&at.store, id)))?;
        // Other writers poll for the database, so they need it to be free half of the time.
        std::thread::sleep(started.elapsed().min(LONGEST_PAUSE));
    }
    Ok(Pending { id, time, steps })
}

fn insert_steps(
    database: &Connection,
    (change, first): StepKey,
    steps: &[Step],
    is_bulk: bool,
) -> rusqlite::Result<()> {
    let mut insert = database.prepare_cached(
        "INSERT INTO steps (change, position, base, path, moved_from, before, after, bulk)
         VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
    )?;
    for (position, Step { place, moved_from, before, after }) in (first..).zip(steps) {
        let base = path_bytes(&place.base);
        let path = path_bytes(&place.path);
        let moved_from = moved_from.as_deref().map(path_bytes);
        insert
            .execute(params![change, position, base, path, moved_from, before, after, is_bulk])?;
    }
    Ok(())
}

/// Marks the change as done. If it is an undo, what it took back is undone, what those took back
/// is done, and so on.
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
    let query = "SELECT id, time FROM changes WHERE state = 'pending' AND instance = ?
                 ORDER BY id DESC";
    store.with(|database| {
        let read = |row: &Row| {
            let id = row.get(0)?;
            Ok(Pending { id, time: row.get(1)?, steps: steps(database, id)? })
        };
        database.prepare(query)?.query_map([instance], read)?.collect()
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

pub(super) fn read_step(row: &Row) -> rusqlite::Result<Step> {
    let path = |bytes: Vec<u8>| PathBuf::from(OsString::from_vec(bytes));
    Ok(Step {
        place: ConfinedPath { base: path(row.get("base")?), path: path(row.get("path")?) },
        moved_from: row.get::<_, Option<_>>("moved_from")?.map(path),
        before: row.get("before")?,
        after: row.get("after")?,
    })
}
