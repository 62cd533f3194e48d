//! Stores the spools that no command can add to, in the order in which they ended.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::bulk::mark_bulk;
use super::read_ahead::ReadAhead;
use super::spool::{
    Closed, all_spools, has_log, is_closed, is_read, mark_read, mark_stored, spools_of, unmark_read,
};
use super::{rows, steps};
use crate::history::objects::{FolderLock, ObjectId, VersionStore};
use crate::history::sweep::{BULK_LIMITS, drop_bulk, sweep_if_idle};
use crate::store::Store;

/// Without it, a server that was suspended while it stored would hang every other for good.
const PATIENCE: Duration = Duration::from_secs(60);
const PAUSE: Duration = Duration::from_millis(1);

/// A spool with no log is being made or removed, unless it is this old.
const LEFTOVER_AGE: Duration = Duration::from_secs(600);

/// Returns when the changes of all the project's ended commands are in the database, whichever
/// server ran them, and even if it died.
pub fn await_stored(store: &Store, project: i64) -> Result<()> {
    let folder = spools_of(store, project);
    let started = Instant::now();
    let alone = loop {
        if closed_in(&folder).next().is_none() {
            return Ok(());
        }
        if let Some(alone) = FolderLock::try_exclusive(&folder)? {
            break alone;
        }
        ensure!(
            started.elapsed() < PATIENCE,
            "a server is still storing what a command changed; try again"
        );
        std::thread::sleep(PAUSE);
    };
    let mut spools = Vec::new();
    for path in closed_in(&folder) {
        unmark_read(&path);
        match Closed::read(&path)? {
            Some(closed) => spools.push(closed),
            None => drop(mark_stored(&path)),
        }
    }
    spools.sort_by_key(|closed| closed.ending.time);
    let mut spare = Vec::new();
    for closed in &spools {
        spare.extend(store_one(store, closed).context("cannot store what a command changed")?);
    }
    drop(alone);
    for closed in &spools {
        let _ = std::fs::remove_dir_all(&closed.path);
    }
    // The changes are stored, and pruning makes up for a failure here.
    let freed = drop_bulk(store, &BULK_LIMITS).and_then(|dropped| {
        spare.extend(dropped);
        sweep_if_idle(store, &spare)
    });
    if let Err(error) = freed {
        tracing::warn!("cannot free old versions: {error:#}");
    }
    Ok(())
}

/// Returns when a command may change the files that ended ones left, while an OS thread goes on
/// storing them. It returns whatever comes of that, since spools stay until they can be stored.
pub fn await_read(store: &Store, project: i64) {
    let folder = spools_of(store, project);
    let is_all_read = || closed_in(&folder).all(|spool| is_read(&spool));
    if is_all_read() {
        return;
    }
    let own = store.clone();
    let started = std::thread::Builder::new().spawn(move || let_earlier_be_stored(&own, project));
    let Ok(storing) = started else { return let_earlier_be_stored(store, project) };
    while !storing.is_finished() && !is_all_read() {
        std::thread::sleep(PAUSE);
    }
}

/// For a caller that goes on whatever comes of it.
pub fn let_earlier_be_stored(store: &Store, project: i64) {
    if let Err(error) = await_stored(store, project) {
        tracing::warn!("{error:#}");
    }
}

/// Stores what dead servers left in any project.
pub fn store_abandoned(store: &Store) {
    for folder in paths_in(&all_spools(store)) {
        let project = folder.file_name().and_then(|name| name.to_str()?.parse().ok());
        let Some(project) = project else { continue };
        let_earlier_be_stored(store, project);
        for leftover in paths_in(&folder).filter(|spool| is_leftover(spool)) {
            let _ = std::fs::remove_dir_all(leftover);
        }
    }
}

fn store_one(store: &Store, closed: &Closed) -> Result<Vec<ObjectId>> {
    let read = ReadAhead::of(&closed.ending.pinned);
    if read.is_complete {
        mark_read(&closed.path);
    }
    let versions = VersionStore::hold(store)?;
    let mut outcome = steps::save(&versions, closed, read)?;
    if let Some(root) = closed.origin.bases.first() {
        mark_bulk(&root.0, &mut outcome.steps);
    }
    let spare = rows::write(store, closed, outcome)?;
    mark_stored(&closed.path)?;
    Ok(spare)
}

fn is_leftover(spool: &Path) -> bool {
    let age = spool.metadata().ok().and_then(|folder| folder.modified().ok()?.elapsed().ok());
    !has_log(spool) && age.is_some_and(|age| age > LEFTOVER_AGE)
}

fn closed_in(folder: &Path) -> impl Iterator<Item = PathBuf> {
    paths_in(folder).filter(|spool| is_closed(spool))
}

fn paths_in(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
}
