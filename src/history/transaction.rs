//! All or none: journal, write, and roll back after a failure.

use std::collections::HashSet;

use anyhow::Result;

use super::error::CommitError;
use super::found::{Found, metadata_at};
use super::journal::{self, Pending};
use super::objects::VersionStore;
use super::project::{JobRef, Workspace};
use super::rollback::{roll_back, survey};
use super::step::{Step, Version, paths_of, same_content};
use super::writer::{Source, Writer, default_permissions};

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
    let found = Found::at(&step.place)?;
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
        if !step.is_folder() || metadata_at(&step.place)?.is_some() == step.before.is_some() {
            kept.push(step);
        }
    }
    let mut known: HashSet<_> = paths_of(&kept).into_iter().collect();
    let mut missing = Vec::new();
    for step in kept.iter().filter(|step| step.before.is_none() && step.after.is_some()) {
        for parent in step.place.parents() {
            if !known.insert(parent.path.clone()) || metadata_at(&parent)?.is_some() {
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
