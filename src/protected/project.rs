//! Says whether a path of one project is protected, and as what.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::aliases::{Aliases, User};
use super::git_directory::{
    Exists, POTENT_ENTRIES, exists_now, follow_pointer, has_name, is_git_directory,
};
use super::hard_links::HardLinks;
use super::names::{self, fold};
use crate::fs::work_tree_top;

/// The protected paths of one project. Nothing outside its root and git directory is one.
#[derive(Clone, Debug)]
pub struct Protected {
    pub(super) root: PathBuf,
    outer_git_directory: Option<PathBuf>,
    pub(super) user: User,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// A file of the working tree, at or beneath `top`.
    Listed {
        top: PathBuf,
        why: &'static str,
    },
    Hook {
        folder: PathBuf,
    },
    /// `config` or `config.worktree`.
    Settings,
    /// A `.git` file or a `commondir`.
    Pointer,
    /// A rebase's to-do list.
    Todo,
    /// A file in `entry`, the git directory of a worktree that lies outside the project.
    WorktreeData {
        entry: PathBuf,
        folder: PathBuf,
    },
}

impl Protected {
    /// Both paths must have their links resolved. Touches no disk.
    pub fn new(root: &Path, outer_git_directory: Option<&Path>) -> Self {
        Self {
            root: root.to_owned(),
            outer_git_directory: outer_git_directory.map(Path::to_owned),
            user: User::from_environment(),
        }
    }

    /// Whether a file tool's change of these files needs a person. Tools have no business in a git
    /// directory, so for them all of one is protected.
    pub fn tool_change(&self, paths: &[PathBuf]) -> bool {
        let mut links = self.hard_links();
        let others = paths.iter().flat_map(|path| links.other_names(path));
        let paths: Vec<_> = others.chain(paths.iter().cloned()).collect();
        let changed: HashSet<_> = paths.iter().flat_map(|path| path.ancestors()).collect();
        let exists = |path: &Path| changed.contains(path) || exists_now(path);
        let mut aliases = Aliases::new(&self.root, &self.user);
        paths.iter().for_each(|path| aliases.survey_above(path));
        paths.iter().any(|path| self.classify(path, &aliases, &exists).is_some())
            || changed.iter().any(|path| self.holds(path) && self.is_git_directory(path, &exists))
    }

    pub(super) fn hard_links(&self) -> HardLinks {
        HardLinks::new([&self.root].into_iter().chain(&self.outer_git_directory).cloned().collect())
    }

    /// Those of `paths` that the user's own programs run or obey.
    pub fn obeyed_among<'a>(&self, paths: &'a [PathBuf]) -> HashSet<&'a Path> {
        let mut aliases = Aliases::new(&self.root, &self.user);
        paths.iter().for_each(|path| aliases.survey_above(path));
        let is_obeyed = |path: &&Path| self.classify(path, &aliases, &exists_now).is_some();
        paths.iter().map(PathBuf::as_path).filter(is_obeyed).collect()
    }

    pub(super) fn holds(&self, path: &Path) -> bool {
        self.relative(path).is_some()
    }

    /// The path from the root, or else from the outer git directory.
    pub(super) fn relative<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        let mut bases = [&self.root].into_iter().chain(&self.outer_git_directory);
        bases.find_map(|base| path.strip_prefix(base).ok())
    }

    pub(super) fn is_git_directory(&self, folder: &Path, exists: Exists) -> bool {
        self.outer_git_directory.as_deref() == Some(folder) || is_git_directory(folder, exists)
    }

    /// What only a removal can harm. Git takes a worktree that the sandbox hides for one that is
    /// gone, and prunes it. Locks come and go in ordinary work, such as that of `git gc`.
    pub(super) fn classify_worktree_data(&self, path: &Path) -> Option<Kind> {
        let list = path.ancestors().skip(2).find(|list| {
            has_name(list, "worktrees")
                && list.parent().is_some_and(|it| self.is_git_directory(it, &exists_now))
        })?;
        let is_lock = path.ends_with("locked") || path.extension().is_some_and(|it| it == "lock");
        if is_lock || !self.holds(path) {
            return None;
        }
        let entry = path.ancestors().find(|entry| entry.parent() == Some(list))?;
        let pointer = follow_pointer(&entry.join("gitdir")).filter(|it| exists_now(it))?;
        let folder = pointer.parent()?;
        let is_ours = folder.starts_with(&self.root) || work_tree_top(&self.root) == Some(folder);
        (!is_ours)
            .then(|| Kind::WorktreeData { entry: entry.to_owned(), folder: folder.to_owned() })
    }

    /// For anything but a folder.
    pub(super) fn classify(&self, path: &Path, aliases: &Aliases, exists: Exists) -> Option<Kind> {
        let folded = fold(self.relative(path)?);
        let parts: Vec<_> = folded.split('/').collect();
        let first_parts = |count: usize| path.ancestors().nth(parts.len() - count);
        if let Some((count, why)) = names::find(&parts) {
            return Some(Kind::Listed { top: first_parts(count)?.to_owned(), why });
        }
        for (index, part) in parts.iter().enumerate() {
            if !POTENT_ENTRIES.contains(part) {
                continue;
            }
            let kind = match parts[index..] {
                ["config" | "config.worktree"] => Kind::Settings,
                ["commondir"] => Kind::Pointer,
                ["rebase-merge"] | ["rebase-merge", "git-rebase-todo"] => Kind::Todo,
                ["hooks", name] if name.ends_with(".sample") => continue,
                ["hooks", ..] => Kind::Hook { folder: first_parts(index + 1)?.to_owned() },
                _ => continue,
            };
            if self.is_git_directory(first_parts(index)?, exists) {
                return Some(kind);
            }
        }
        if parts.last() == Some(&".git") {
            return Some(Kind::Pointer);
        }
        let alias = aliases.covering(&fold(path))?;
        Some(Kind::Listed { top: alias.path.clone(), why: alias.why })
    }
}
