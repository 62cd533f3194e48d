//! Finds how far a change got, and puts back what it wrote.

use super::diff::common_prefix;
use super::error::CommitError;
use super::found::Found;
use super::journal::{self, Pending};
use super::objects::{Objects, VersionStore};
use super::step::{Step, Version, same_content};
use super::writer::{Writer, discard_staged};
use crate::store::Store;

/// A kill stops a write between two pages, never inside one.
const PAGE_BYTES: usize = 4096;

/// How far one step of a pending change got.
pub(super) enum Progress {
    Untouched,
    Written(Option<Version>),
    /// An overwrite in place stopped part of the way.
    Torn(Version),
    /// A folder, a step with nothing to do, or a file that someone else has changed since.
    Other,
}

/// Also removes the staged files, which frees their space for a rollback.
pub(super) fn survey(store: &Store, pending: &Pending) -> Result<Vec<Progress>, CommitError> {
    for (position, step) in pending.steps.iter().enumerate() {
        discard_staged(&step.place, pending.time, position);
    }
    let objects = VersionStore::hold(store)?.reader()?;
    Ok(pending.steps.iter().map(|step| progress(step, &objects)).collect())
}

fn progress(step: &Step, objects: &Objects) -> Progress {
    let Some(Ok(found)) = step.changes_file().then(|| Found::at(&step.place)) else {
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

pub(super) fn roll_back(
    store: &Store,
    pending: &Pending,
    progress: &[Progress],
) -> Result<(), CommitError> {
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
