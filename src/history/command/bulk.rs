//! Picks out the steps that must not push the versions of source files out of history.

use std::path::{Path, PathBuf};

use super::budget::BLOCK_BYTES;
use super::steps::Weighed;
use super::tracked::Tracked;
use crate::fs::{IgnoreRules, work_tree_top};
use crate::history::journal::MAX_ORDINARY_BYTES;
use crate::history::step::Step;

/// Of a step's two versions together.
const LARGE_BYTES: u64 = 16 << 20;
/// In a flood, a step past the first is bulk, and then one past the second that git does not track.
const MEDIUM_BYTES: u64 = 1 << 20;
const SMALL_BYTES: u64 = 64 << 10;

/// Marks what git ignores and what is large. While the rest is still a flood, it marks smaller
/// files, and then what the command created. The old version of a small source is never bulk.
pub fn mark_bulk(root: &Path, steps: &mut [Weighed]) {
    if steps.is_empty() {
        return;
    }
    let mut rules = Rules::new(root);
    for each in steps.iter_mut() {
        each.is_bulk = each.size > LARGE_BYTES || rules.is_output(&each.step);
    }
    let weight = |each: &Weighed| if each.is_bulk { 0 } else { each.size };
    let is_flood = |steps: &[Weighed]| steps.iter().map(weight).sum::<u64>() > MAX_ORDINARY_BYTES;
    let stages: [&dyn Fn(&Weighed) -> bool; 3] = [
        &|each| each.size > MEDIUM_BYTES,
        &|each| each.size > SMALL_BYTES && !rules.is_tracked(&each.step.place.path),
        &|each| each.step.before.is_none(),
    ];
    for is_bulk in stages {
        if is_flood(steps) {
            steps.iter_mut().for_each(|each| each.is_bulk |= is_bulk(each));
        }
    }
    // So that a row's two sums tell which kinds of step it has, and bound the number of bulk ones.
    for each in steps {
        each.size = each.size.max(if each.is_bulk { BLOCK_BYTES } else { 1 });
    }
}

/// What git says of a work tree's paths.
struct Rules {
    root: PathBuf,
    tracked: Option<Tracked>,
    ignore: IgnoreRules,
}

impl Rules {
    fn new(root: &Path) -> Self {
        let top = work_tree_top(root).unwrap_or(root);
        Self { root: root.to_owned(), tracked: Tracked::open(top), ignore: IgnoreRules::new(root) }
    }

    fn is_output(&mut self, step: &Step) -> bool {
        let path = &step.place.path;
        let Ok(name) = path.strip_prefix(&self.root) else { return false };
        if name.iter().any(|part| part == ".git") {
            return false;
        }
        let is_in_ignored =
            path.parent().is_some_and(|folder| self.ignore.is_ignored_folder(folder));
        // One such as `.env` is ignored because it is private, and no build makes it.
        let is_hidden = step.place.name().as_encoded_bytes().starts_with(b".");
        let is_setting = is_hidden && !step.is_folder();
        let is_ignored =
            is_in_ignored || !is_setting && self.ignore.matches(path, step.is_folder());
        is_ignored && !self.is_tracked(path)
    }

    fn is_tracked(&self, path: &Path) -> bool {
        self.tracked.as_ref().and_then(|index| index.contains(path)) == Some(true)
    }
}
