//! Restores a git directory whole and from one point. A mix of two points is a corrupt repository.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Result, bail};

use super::git_path::GitPath;
use super::selection::Made;
use super::step::Step;
use super::target::{Condition, Target};

type Job = (Made, Vec<Step>);

/// The point from which a repository comes back.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Point {
    BeforeFirstJob,
    BeforeLastRemoval,
}

/// The git directory of the step, if all of that lies at or beneath `named`.
pub(super) fn repository_of<'a>(step: &'a Step, named: &Path) -> Option<&'a Path> {
    let path = GitPath::of(&step.place).filter(|path| path.is_inner() || step.is_folder())?;
    Some(path.directory).filter(|directory| directory.starts_with(named))
}

pub(super) fn is_live(directory: &Path) -> bool {
    directory.join("HEAD").exists()
}

pub(super) fn ends_repository(step: &Step, directory: &Path) -> bool {
    let path = &step.place.path;
    step.after.is_none() && (path == directory || *path == directory.join("HEAD"))
}

/// Wants the repositories that are gone. One that cannot come back is refused if it is `named`.
pub(super) fn want_repositories(
    named: &Path,
    jobs: &[Job],
    point: Point,
    target: &mut Target,
) -> Result<()> {
    let steps = jobs.iter().flat_map(|(_, steps)| steps);
    let directories: BTreeSet<_> = steps.filter_map(|step| repository_of(step, named)).collect();
    for directory in directories {
        let ends = |job: &Job| job.1.iter().any(|step| ends_repository(step, directory));
        let removal = match point {
            Point::BeforeFirstJob => jobs.iter().position(ends),
            Point::BeforeLastRemoval => jobs.iter().rposition(ends),
        };
        match removal {
            Some(removal) if !is_live(directory) => {
                want_repository(directory, jobs, removal, point, target);
            }
            _ if directory == named => refuse(directory, jobs, removal)?,
            _ => {}
        }
    }
    Ok(())
}

fn want_repository(
    directory: &Path,
    jobs: &[Job],
    removal: usize,
    point: Point,
    target: &mut Target,
) {
    let removes = |job: &Job, is_meant: &dyn Fn(&Path) -> bool| {
        job.1.iter().any(|step| step.after.is_none() && is_meant(&step.place.path))
    };
    let remover = &jobs[removal].0.job;
    let is_above = |path: &Path| path != directory && directory.starts_with(path);
    let mut by_others = jobs[removal..].iter().filter(|(made, _)| made.job != *remover);
    // It was not in its folder when that was removed.
    if point == Point::BeforeLastRemoval && by_others.any(|job| removes(job, &is_above)) {
        return;
    }
    let start = match point {
        Point::BeforeFirstJob => 0,
        Point::BeforeLastRemoval => {
            jobs.iter().position(|(made, _)| made.job == *remover).unwrap_or(removal)
        }
    };
    // What happened there once the folder itself was gone belongs to another repository.
    let gone = jobs[removal..].iter().position(|job| removes(job, &|path| path == directory));
    let end = gone.map_or(jobs.len(), |offset| removal + offset + 1);
    let mut first = BTreeMap::new();
    for (made, steps) in &jobs[start..end] {
        for step in steps.iter().filter(|step| step.place.path.starts_with(directory)) {
            first.entry((&step.place.path, step.is_folder())).or_insert((made, step.before));
        }
    }
    for ((path, _), (made, version)) in first {
        let Some(version) = version else { continue };
        target.want(path, version, Condition::Always);
        target.credit(path, made);
    }
}

fn refuse(directory: &Path, jobs: &[Job], removal: Option<usize>) -> Result<()> {
    let name = directory.display();
    if let Some(removal) = removal {
        bail!(
            "{name} holds a repository again, and two cannot be mixed, so nothing was touched; to \
             get the one that {} removed, move {name} away and repeat this",
            jobs[removal].0.job.job_id
        );
    }
    let Some((last, _)) = jobs.last() else { return Ok(()) };
    bail!(
        "{name} comes back only whole, and no job removed all of it, so nothing was touched; \
         `notioncode undo {}` takes back the last change to it, or you can name one file in it",
        last.job.job_id
    )
}
