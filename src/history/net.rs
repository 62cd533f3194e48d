//! Adds up the steps of several changes.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use super::contents::Contents;
use super::git_index::{is_index, same_entries};
use super::step::{Step, Version, same_content};

/// What changes did in all, sorted by path.
pub(super) struct Net {
    /// One for each path and class, but for those that are [`interrupted`].
    pub steps: Vec<Step>,
}

impl Net {
    /// The steps come oldest first.
    pub fn of(steps: impl IntoIterator<Item = Step>, contents: &Contents) -> Self {
        let mut sums: Vec<Step> = Vec::new();
        let mut latest = HashMap::new();
        let mut origins: HashMap<PathBuf, PathBuf> = HashMap::new();
        for step in steps.into_iter().filter(Step::has_effect) {
            if let Some(source) = &step.moved_from {
                let origin = origins.get(source).unwrap_or(source).clone();
                origins.insert(step.place.path.clone(), origin);
            }
            let key = (step.place.path.clone(), step.is_folder());
            match latest.get(&key).map(|&position| -> &mut Step { &mut sums[position] }) {
                Some(sum) if continues(sum, &step, contents) => add(sum, step),
                _ => {
                    latest.insert(key, sums.len());
                    sums.push(step);
                }
            }
        }
        sums.retain(Step::has_effect);
        sums.sort_by(|one, other| one.place.path.cmp(&other.place.path));
        mark_moves(&mut sums, &origins);
        Self { steps: sums }
    }

    /// The steps that take it back. A move is taken back as a move.
    pub fn reversed(&self) -> Vec<Step> {
        let mut targets = HashMap::new();
        for step in &self.steps {
            targets.extend(step.moved_from.as_ref().map(|source| (source, &step.place.path)));
        }
        let reverse = |step: &Step| {
            let target = targets.get(&step.place.path).filter(|_| !step.is_folder());
            Step { moved_from: target.map(|&path| path.clone()), ..step.reversed() }
        };
        self.steps.iter().map(reverse).collect()
    }
}

/// The files that someone else changed between two of the changes. They have a step for each side.
pub(super) fn interrupted(steps: &[Step]) -> Vec<PathBuf> {
    let files: Vec<_> = steps.iter().filter(|step| !step.is_folder()).collect();
    let repeated = files.windows(2).filter(|pair| pair[0].place.path == pair[1].place.path);
    repeated.map(|pair| pair[0].place.path.clone()).collect()
}

/// Whether the step says nothing of a file's content.
pub(super) fn is_mode_only(step: &Step) -> bool {
    !step.is_folder() && step.before.is_some_and(|version| version.id == Version::UNREAD)
}

/// `current`, with the bits that differ between `from` and `to` set as in `to`.
pub(super) fn merged_mode(current: u32, from: u32, to: u32) -> u32 {
    if from & libc::S_IFMT != to & libc::S_IFMT {
        return to;
    }
    let changed = from ^ to;
    current & !changed | to & changed
}

/// Whether `next` starts where `sum` ended.
fn continues(sum: &Step, next: &Step, contents: &Contents) -> bool {
    if next.is_folder() {
        return true;
    }
    let (Some(end), Some(start)) = (sum.after, next.before) else {
        return sum.after.is_none() && next.before.is_none();
    };
    if is_mode_only(sum) || is_mode_only(next) {
        return end.kind() == start.kind();
    }
    let is_refreshed = || match (contents.read(&end.id), contents.read(&start.id)) {
        (Ok(one), Ok(other)) => same_entries(&one, &other),
        _ => false,
    };
    same_content(sum.after, next.before) || is_index(&next.place.path) && is_refreshed()
}

fn add(sum: &mut Step, next: Step) {
    let mut after = next.after;
    if let (Some(end), Some(start)) = (sum.after, next.before) {
        if let Some(before) = &mut sum.before {
            // A `chmod` by someone else in between is no part of the sum.
            before.mode = merged_mode(start.mode, end.mode, before.mode);
            if before.id == Version::UNREAD {
                before.id = start.id;
            }
        }
        if let Some(after) = after.as_mut().filter(|after| after.id == Version::UNREAD) {
            after.id = end.id;
        }
    }
    sum.after = after;
}

/// A file has moved if it is new, and the path where it began is now free.
fn mark_moves(steps: &mut [Step], origins: &HashMap<PathBuf, PathBuf>) {
    let deletions = steps.iter().filter(|step| step.after.is_none() && !step.is_folder());
    let mut deleted: HashSet<_> = deletions.map(|step| step.place.path.clone()).collect();
    for step in steps {
        let is_new_file = step.before.is_none() && !step.is_folder();
        let origin = origins.get(&step.place.path).filter(|_| is_new_file);
        let elsewhere = origin.filter(|origin| **origin != step.place.path);
        step.moved_from = elsewhere.and_then(|origin| deleted.take(origin));
    }
}
