//! The `.gitignore` files of a work tree, read as they are needed.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::confined::read_entry;
use super::repository::{git_directory, work_tree_top};
use crate::linux::files::open_base;

const MAX_RULES_BYTES: usize = 1 << 20;

pub struct IgnoreRules {
    root: PathBuf,
    top: PathBuf,
    by_folder: HashMap<PathBuf, Gitignore>,
    ignored_folders: HashMap<PathBuf, bool>,
}

impl IgnoreRules {
    pub fn new(root: &Path) -> Self {
        Self {
            root: root.to_owned(),
            top: work_tree_top(root).unwrap_or(root).to_owned(),
            by_folder: HashMap::new(),
            ignored_folders: HashMap::new(),
        }
    }

    /// Whether a rule names it, or a folder between it and the root.
    pub fn is_ignored_folder(&mut self, folder: &Path) -> bool {
        let Some(parent) = folder.parent().filter(|_| folder != self.root) else { return false };
        if let Some(known) = self.ignored_folders.get(folder) {
            return *known;
        }
        let is_ignored = self.is_ignored_folder(parent) || self.matches(folder, true);
        self.ignored_folders.insert(folder.to_owned(), is_ignored);
        is_ignored
    }

    /// The nearest rule decides.
    pub fn matches(&mut self, path: &Path, is_folder: bool) -> bool {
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
    let excludes = is_top.then(|| (git_directory(folder), "info/exclude"));
    let mut builder = GitignoreBuilder::new(folder);
    for (base, name) in excludes.into_iter().chain([(folder.to_owned(), ".gitignore")]) {
        let read = |base| read_entry(base, Path::new(name), libc::S_IFREG, MAX_RULES_BYTES);
        let text = open_base(&base).and_then(read).unwrap_or_default();
        for line in String::from_utf8_lossy(&text).lines() {
            // Git passes over a bad pattern too.
            let _ = builder.add_line(None, line);
        }
    }
    builder.build().unwrap_or_else(|_| Gitignore::empty())
}
