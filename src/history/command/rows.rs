//! Writes a command's steps to the database.
//!
//! They join the job's last row where they can, so that a process which rewrites a file all day
//! makes one row and keeps two versions. That also makes it harmless to store a spool twice.

use std::path::Path;

use anyhow::{Context, Result};
use rusqlite::{Connection, ErrorCode, OptionalExtension, Row, params};

use super::spool::{Closed, Origin};
use super::steps::{Reckoning, Weighed};
use crate::history::journal::read_step;
use crate::history::objects::ObjectId;
use crate::history::project::{now, path_bytes};
use crate::history::step::{Step, Version};
use crate::store::{Store, is_alive};

/// A step, and the position of the one that it replaces.
type Placed = (Option<i64>, Weighed);

/// Fails if the database is damaged or gone. One that is only busy will do.
pub fn check_database(store: &Store) -> Result<()> {
    let newest = "SELECT (SELECT max(id) FROM changes), (SELECT max(change) FROM steps)";
    match store.reader().and_then(|database| database.query_row(newest, [], |_| Ok(()))) {
        Err(error) if is_busy(&error) => Ok(()),
        other => other.context("the database cannot be used; `notioncode doctor` says what to do"),
    }
}

/// Whether a tool or a command has put a file at the path. In doubt, it has.
pub fn was_written_by_job(store: &Store, path: &Path) -> bool {
    let query = "SELECT 1 FROM steps WHERE path = ? AND after NOT NULL";
    let ask = |database: Connection| database.prepare(query)?.exists([path_bytes(path)]);
    store.reader().and_then(ask).unwrap_or(true)
}

fn is_busy(error: &rusqlite::Error) -> bool {
    matches!(error.sqlite_error_code(), Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked))
}

/// Returns the versions that may have lost their last step.
pub fn write(store: &Store, closed: &Closed, outcome: Reckoning) -> Result<Vec<ObjectId>> {
    let Reckoning { steps, remarks, mut spare } = outcome;
    let origin = &closed.origin;
    let time = closed.ending.time.as_microsecond();
    let is_orphan = closed.was_interrupted || !is_alive(store.dir(), &origin.instance)?;
    store.with(|database| {
        let transaction = database.transaction()?;
        if !steps.is_empty() {
            write_steps(&transaction, origin, time, steps, &mut spare)?;
        }
        for text in &remarks {
            let remark = "INSERT OR IGNORE INTO remarks (job, project, text) VALUES (?, ?, ?)";
            transaction.execute(remark, (&origin.job.job_id, origin.project, text))?;
        }
        if is_orphan {
            add_interrupted_job(&transaction, origin, time)?;
        }
        transaction.commit()
    })?;
    Ok(spare)
}

fn write_steps(
    database: &Connection,
    origin: &Origin,
    time: i64,
    steps: Vec<Weighed>,
    spare: &mut Vec<ObjectId>,
) -> rusqlite::Result<()> {
    let has_originals = has_bulk_originals(database, &steps)?;
    let (change, placed) = match join_last_row(database, origin, &steps, spare)? {
        Some(joined) => joined,
        None => {
            let unplaced = steps.into_iter().map(|each| (None, each)).collect();
            (add_row(database, origin, time)?, unplaced)
        }
    };
    if has_originals {
        database.execute("UPDATE changes SET has_originals = 1 WHERE id = ?", [change])?;
    }
    let last = "SELECT coalesce(max(position), -1) FROM steps WHERE change = ?";
    let last: i64 = database.query_row(last, [change], |row| row.get(0))?;
    let mut upsert = database.prepare_cached(
        "INSERT OR REPLACE INTO steps
         (change, position, base, path, moved_from, before, after, bulk, size)
         VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
    )?;
    for (free, (position, Weighed { step, size, is_bulk })) in (last + 1..).zip(placed) {
        upsert.execute(params![
            change,
            position.unwrap_or(free),
            path_bytes(&step.place.base),
            path_bytes(&step.place.path),
            step.moved_from.as_deref().map(path_bytes),
            step.before,
            step.after,
            is_bulk,
            size as i64,
        ])?;
    }
    tidy(database, change, time)
}

/// Whether a bulk step destroys content that no command on record left at its path.
fn has_bulk_originals(database: &Connection, steps: &[Weighed]) -> rusqlite::Result<bool> {
    let mut made = database.prepare_cached(
        "SELECT 1 FROM steps JOIN changes ON id = change
         WHERE path = ? AND after NOT NULL AND substr(after, 5) = ? AND by_command",
    )?;
    for Weighed { step, .. } in steps.iter().filter(|each| each.is_bulk) {
        if let Some(old) = step.before.filter(|old| old.id != Version::UNREAD)
            && !made.exists((path_bytes(&step.place.path), old.id))?
        {
            return Ok(true);
        }
    }
    Ok(false)
}

fn add_row(database: &Connection, origin: &Origin, time: i64) -> rusqlite::Result<i64> {
    let Origin { project, instance, job, .. } = origin;
    let row = "INSERT INTO changes
               (project, instance, job, env, thread, turn, time, state, undoes, size, by_command)
               VALUES (?, ?, ?, ?, ?, ?, ?, 'done', '[]', 0, 1)";
    let values = (project, instance, &job.job_id, &job.env_id, &job.thread_id, &job.turn_id, time);
    database.prepare_cached(row)?.insert(values)
}

/// The job's last row and what to write in it, if the steps follow on from it. Behind other rows,
/// it takes only further versions of its own paths, and only if those rows are commands' too: two
/// processes that take turns must not make a row each time.
fn join_last_row(
    database: &Connection,
    origin: &Origin,
    steps: &[Weighed],
    spare: &mut Vec<ObjectId>,
) -> rusqlite::Result<Option<(i64, Vec<Placed>)>> {
    let query = "SELECT id, state = 'done' AND by_command AND NOT EXISTS (
                         SELECT 1 FROM changes
                         WHERE id > own.id AND project = ?2 AND NOT by_command),
                     NOT EXISTS (SELECT 1 FROM changes WHERE id > own.id AND project = ?2)
                 FROM changes AS own WHERE job = ?1 ORDER BY id DESC LIMIT 1";
    let values = (&origin.job.job_id, origin.project);
    let last = database.query_row(query, values, |row| row.try_into()).optional()?;
    let Some((change, true, is_newest)): Option<(i64, bool, bool)> = last else { return Ok(None) };

    let mut since =
        database.prepare_cached("SELECT * FROM steps WHERE path = ? AND change >= ?")?;
    let mut placed = Vec::new();
    for each in steps {
        let values = (path_bytes(&each.step.place.path), change);
        let rows: Vec<_> = since.query_map(values, read_stored)?.collect::<Result<_, _>>()?;
        if rows.iter().any(|(key, _)| key.0 != change) {
            return Ok(None);
        }
        let is_folder = each.step.is_folder();
        match rows.iter().find(|(_, earlier)| earlier.step.is_folder() == is_folder) {
            Some(((_, position), earlier)) => {
                let Some(step) = follow(&earlier.step, &each.step) else { return Ok(None) };
                let ends = [earlier.step.before, earlier.step.after, each.step.after];
                spare.extend(ends.into_iter().flatten().map(|version| version.id));
                let size = earlier.size.max(each.size);
                let is_bulk = each.is_bulk || earlier.is_bulk;
                placed.push((Some(*position), Weighed { step, size, is_bulk }));
            }
            None if is_newest && (rows.is_empty() || each.step.before.is_none()) => {
                placed.push((None, Weighed { step: each.step.clone(), ..*each }));
            }
            None => return Ok(None),
        }
    }
    Ok(Some((change, placed)))
}

fn read_stored(row: &Row) -> rusqlite::Result<((i64, i64), Weighed)> {
    let key = (row.get("change")?, row.get("position")?);
    let size = row.get::<_, i64>("size")? as u64;
    Ok((key, Weighed { step: read_step(row)?, size, is_bulk: row.get("bulk")? }))
}

/// One step for both, unless someone else changed the path in between.
fn follow(earlier: &Step, later: &Step) -> Option<Step> {
    let mut step = earlier.clone();
    if (earlier.before, earlier.after) == (later.before, later.after) {
        return Some(step);
    }
    step.after = later.after;
    match (earlier.after, later.before) {
        (left, found) if left == found => {}
        (Some(left), Some(found)) if left.mode != found.mode => return None,
        (Some(left), Some(found)) if found.id == Version::UNREAD => {
            step.after = later.after.map(|after| Version { id: left.id, ..after });
        }
        (Some(left), Some(found)) if left.id == Version::UNREAD => {
            step.before = earlier.before.map(|before| Version { id: found.id, ..before });
        }
        _ => return None,
    }
    Some(step)
}

/// Drops what has cancelled out, and brings the row's sums up to date.
fn tidy(database: &Connection, change: i64, time: i64) -> rusqlite::Result<()> {
    database.execute("DELETE FROM steps WHERE change = ? AND before IS after", [change])?;
    let moves = "UPDATE steps SET moved_from = NULL WHERE change = ?1 AND moved_from NOT NULL
                 AND moved_from NOT IN (
                     SELECT path FROM steps WHERE change = ?1 AND after IS NULL)";
    database.execute(moves, [change])?;
    let sums = "UPDATE changes SET time = max(time, ?2), (size, bulk_size) = (
                    SELECT coalesce(sum(size * (1 - bulk)), 0), coalesce(sum(size * bulk), 0)
                    FROM steps WHERE change = ?1)
                WHERE id = ?1";
    database.execute(sums, (change, time))?;
    database.execute("DELETE FROM changes WHERE id = ? AND size + bulk_size = 0", [change])?;
    Ok(())
}

/// For a job whose server died before it was recorded.
fn add_interrupted_job(database: &Connection, origin: &Origin, time: i64) -> rusqlite::Result<()> {
    let Origin { project, instance, job, .. } = origin;
    let insert = "INSERT OR IGNORE INTO jobs
                  (job, project, instance, env, thread, turn, time, updated, tool, summary, outcome)
                  VALUES (?, ?, ?, ?, ?, ?, ?, ?, 'unknown', '', 'interrupted')";
    let (env, thread, turn) = (&job.env_id, &job.thread_id, &job.turn_id);
    let values = (&job.job_id, project, instance, env, thread, turn, time, now());
    database.execute(insert, values).map(drop)
}
