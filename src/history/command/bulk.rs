//! Picks out the steps that must not push the versions of source files out of history.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::budget::BLOCK_BYTES;
use super::disk::read_file;
use super::steps::Weighed;
use super::tracked::Tracked;
use crate::fs::{git_directory, work_tree_top};
use crate::history::journal::MAX_ORDINARY_BYTES;
use crate::history::step::Step;

/// Of a step's two versions together.
const LARGE_BYTES: u64 = 16 << 20;
/// In a flood, a step past the first is bulk, and then one past the second that git does not track.
const MEDIUM_BYTES: u64 = 1 << 20;
const SMALL_BYTES: u64 = 64 << 10;
const MAX_RULES_BYTES: usize = 1 << 20;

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

/// The `.gitignore` files of a work tree, read as they are needed.
struct Rules {
    root: PathBuf,
    top: PathBuf,
    tracked: Option<Tracked>,
    by_folder: HashMap<PathBuf, Gitignore>,
    ignored_folders: HashMap<PathBuf, bool>,
}

impl Rules {
    fn new(root: &Path) -> Self {
        let top = work_tree_top(root).unwrap_or(root);
        Self {
            root: root.to_owned(),
            top: top.to_owned(),
            tracked: Tracked::open(top),
            by_folder: HashMap::new(),
            ignored_folders: HashMap::new(),
        }
    }

    fn is_output(&mut self, step: &Step) -> bool {
        let path = &step.place.path;
        let Ok(name) = path.strip_prefix(&self.root) else { return false };
        if name.iter().any(|part| part == ".git") {
            return false;
        }
        let is_in_ignored = path.parent().is_some_and(|folder| self.is_ignored_folder(folder));
        // One such as `.env` is ignored because it is private, and no build makes it.
        let is_hidden = step.place.name().as_encoded_bytes().starts_with(b".");
        let is_setting = is_hidden && !step.is_folder();
        let is_ignored = is_in_ignored || !is_setting && self.matches(path, step.is_folder());
        is_ignored && !self.is_tracked(path)
    }

    fn is_tracked(&self, path: &Path) -> bool {
        self.tracked.as_ref().and_then(|index| index.contains(path)) == Some(true)
    }

    fn is_ignored_folder(&mut self, folder: &Path) -> bool {
        let Some(parent) = folder.parent().filter(|_| folder != self.root) else { return false };
        if let Some(known) = self.ignored_folders.get(folder) {
            return *known;
        }
        let is_ignored = self.is_ignored_folder(parent) || self.matches(folder, true);
        self.ignored_folders.insert(folder.to_owned(), is_ignored);
        is_ignored
    }

    /// The nearest rule decides.
    fn matches(&mut self, path: &Path, is_folder: bool) -> bool {
        for folder in path.ancestors().skip(1).take_while(|folder| folder.starts_with(&self.top)) {
            let read = || read_rules(folder, folder == self.top);
            let rules = self.by_folder.entry(folder.to_owned()).or_insert_with(read);
            let verdict = rules.matched(path, is_folder);
            if !verdict.is_none() {
                return verdict.is_ignore();
            }
        }
        false
    }
}

fn read_rules(folder: &Path, is_top: bool) -> Gitignore {
    let excludes = is_top.then(|| git_directory(folder).join("info/exclude"));
    let mut builder = GitignoreBuilder::new(folder);
    for file in excludes.into_iter().chain([folder.join(".gitignore")]) {
        let text = read_file(&file, MAX_RULES_BYTES).unwrap_or_default();
        for line in String::from_utf8_lossy(&text).lines() {
            // Git passes over a bad pattern too.
            let _ = builder.add_line(None, line);
        }
    }
    builder.build().unwrap_or_else(|_| Gitignore::empty())
}
