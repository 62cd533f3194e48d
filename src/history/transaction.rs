//! All or none: journal, write, and roll back after a failure or a crash.

use std::collections::HashSet;

use anyhow::Result;

use super::diff::common_prefix;
use super::journal::{self, Pending};
use super::objects::{Objects, VersionStore};
use super::place::Found;
use super::step::{Step, Version, paths_of, same_content};
use super::writer::{Source, Writer, default_permissions, discard_staged};
use super::{CommitError, JobRef, Lock, Workspace, record};
use crate::store::{Store, is_alive};

/// A kill stops a write between two pages, never inside one.
const PAGE_BYTES: usize = 4096;

impl Workspace {
    /// The caller holds the lock on the steps' paths. `undoes` names the changes that this one takes back.
    pub(super) fn transact<'a>(
        &self,
        job: &JobRef,
        undoes: &[i64],
        steps: Vec<Step>,
        source: Source<'a>,
    ) -> Result<(), CommitError> {
        let pending = self.begin(job, undoes, steps, source)?;
        let written = Writer {
            steps: &pending.steps,
            token: pending.time,
            source: &|version| source(version),
        }
        .run();
        let Err(cause) = written.and_then(|()| Ok(journal::finish(&self.store, pending.id)?))
        else {
            return Ok(());
        };
        match survey(&self.store, &pending)
            .and_then(|progress| roll_back(&self.store, &pending, &progress))
        {
            Ok(()) => Err(cause),
            Err(rollback) => {
                Err(CommitError::Incomplete { cause: cause.into(), rollback: rollback.into() })
            }
        }
    }

    /// Checks each file, saves both of its versions and journals the steps. Nothing in the project changes yet.
    pub(super) fn begin(
        &self,
        job: &JobRef,
        undoes: &[i64],
        mut steps: Vec<Step>,
        source: Source,
    ) -> Result<Pending, CommitError> {
        let versions = VersionStore::hold(&self.store)?;
        let mut size = 0;
        for step in steps.iter_mut().filter(|step| !step.is_folder()) {
            if let Some(found) = verify(step)? {
                versions.save(&found.version.id, &found.bytes)?;
                size += found.bytes.len();
            }
            if let Some(after) = step.after {
                let bytes = source(after)?;
                versions.save(&after.id, &bytes)?;
                size += bytes.len();
            }
        }
        Ok(journal::begin(self, job, undoes, with_folders(steps)?, size)?)
    }
}

/// Reads the file, which must have the content that the step starts from.
pub(super) fn verify(step: &mut Step) -> Result<Option<Found>, CommitError> {
    let found = step.place.read()?;
    let current = found.as_ref().map(|found| found.version);
    if !same_content(current, step.before) {
        return Err(CommitError::Moved(step.place.path.clone()));
    }
    step.rebase(current);
    Ok(found)
}

/// Keeps the folder steps that have something to do, and adds one for each missing parent.
fn with_folders(steps: Vec<Step>) -> Result<Vec<Step>, CommitError> {
    let mut kept = Vec::new();
    for step in steps {
        if !step.is_folder() || step.place.metadata()?.is_some() == step.before.is_some() {
            kept.push(step);
        }
    }
    let mut known: HashSet<_> = paths_of(&kept).into_iter().collect();
    let mut missing = Vec::new();
    for step in kept.iter().filter(|step| step.before.is_none() && step.after.is_some()) {
        for parent in step.place.parents() {
            if !known.insert(parent.path.clone()) || parent.metadata()?.is_some() {
                break;
            }
            missing.push(Step::new(
                parent,
                None,
                Some(Version::folder(default_permissions(0o777))),
            ));
        }
    }
    kept.extend(missing);
    Ok(kept)
}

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
    record::close_jobs_of(store, dead_instance_id)
}

/// Recovers for every instance that has gone and left work open, whether or not it has been reaped.
pub(super) fn recover_abandoned(store: &Store) -> Result<()> {
    let query = format!(
        "SELECT instance FROM changes WHERE state = 'pending' OR job NOT IN (SELECT job FROM jobs)
         UNION SELECT instance FROM jobs WHERE {}",
        record::IS_OPEN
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

/// How far one step of a pending change got.
enum Progress {
    Untouched,
    Written(Option<Version>),
    /// An overwrite in place stopped part of the way.
    Torn(Version),
    /// A folder, a step with nothing to do, or a file that someone else has changed since.
    Other,
}

/// Also removes the staged files, which frees their space for a rollback.
fn survey(store: &Store, pending: &Pending) -> Result<Vec<Progress>, CommitError> {
    for (position, step) in pending.steps.iter().enumerate() {
        discard_staged(&step.place, pending.time, position);
    }
    let objects = VersionStore::hold(store)?.reader()?;
    Ok(pending.steps.iter().map(|step| progress(step, &objects)).collect())
}

fn progress(step: &Step, objects: &Objects) -> Progress {
    let Some(Ok(found)) = step.changes_file().then(|| step.place.read()) else {
        return Progress::Other;
    };
    let current = found.as_ref().map(|found| found.version);
    if current == step.after {
        return Progress::Written(current);
    }
    if same_content(current, step.before) {
        return Progress::Untouched;
    }
    if same_content(current, step.after) {
        return Progress::Written(current);
    }
    let load = |version: Option<Version>| objects.read(&version?.id).ok();
    match (found, load(step.before), load(step.after)) {
        // The second way round is a rollback that was itself killed.
        (Some(found), Some(old), Some(new))
            if is_torn(&found.bytes, &old, &new) || is_torn(&found.bytes, &new, &old) =>
        {
            Progress::Torn(found.version)
        }
        _ => Progress::Other,
    }
}

/// Whether `current` is the first pages, or all, of `new`, followed by the rest of `old`.
fn is_torn(current: &[u8], old: &[u8], new: &[u8]) -> bool {
    let common = common_prefix(current, new);
    let written = if common == new.len() { common } else { common - common % PAGE_BYTES };
    written > 0 && current[written..] == *old.get(written..).unwrap_or_default()
}

fn roll_back(store: &Store, pending: &Pending, progress: &[Progress]) -> Result<(), CommitError> {
    let back = |(step, progress): (&Step, &Progress)| match *progress {
        Progress::Written(current) => Step { before: current, ..step.reversed() },
        Progress::Torn(current) => Step { before: Some(current), ..step.reversed() },
        _ if step.is_folder() => step.reversed(),
        // It keeps its position, which names its staged file.
        _ => Step::new(step.place.clone(), None, None),
    };
    let steps: Vec<_> = pending.steps.iter().zip(progress).map(back).collect();
    let objects = VersionStore::hold(store)?.reader()?;
    Writer {
        steps: &steps,
        token: pending.time,
        source: &|version| Ok(objects.read(&version.id)?.into()),
    }
    .run()?;
    // The files are back. If a full disk keeps the row, a later recovery finds nothing written and drops it.
    if let Err(error) = journal::forget(store, pending.id) {
        tracing::warn!("{error:#}");
    }
    Ok(())
}
