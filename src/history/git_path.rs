//! Recognises the inner files of a git directory by their paths, also when the directory is gone.

use std::path::{Path, PathBuf};

use crate::fs::ConfinedPath;

/// What git writes in passing, and loses no work by. An entry may be a folder.
const BOOKKEEPING: [&str; 17] = [
    "logs",
    "FETCH_HEAD",
    "ORIG_HEAD",
    "AUTO_MERGE",
    "REBASE_HEAD",
    "COMMIT_EDITMSG",
    "TAG_EDITMSG",
    "NOTES_EDITMSG",
    "MERGE_MSG",
    "MERGE_RR",
    "SQUASH_MSG",
    "rr-cache",
    "gc.log",
    "gc.pid",
    "gitk.cache",
    "info/refs",
    "objects/info/packs",
];

pub(super) struct GitPath<'a> {
    pub directory: &'a Path,
    /// Empty for the directory itself, and for a `.git` that is a file.
    pub inner: &'a Path,
}

impl<'a> GitPath<'a> {
    pub fn of(place: &'a ConfinedPath) -> Option<Self> {
        let is_named_git = |folder: &&Path| folder.ends_with(".git");
        let named = place.path.ancestors().filter(is_named_git).last();
        // The git directory of a linked worktree may be a bare repository, such as `shop.git`.
        let bare = || {
            let base = place.base.as_path();
            let is_bare = base.extension().is_some_and(|ending| ending == "git")
                && base.join("HEAD").is_file();
            is_bare.then_some(base)
        };
        let directory = named.or_else(bare)?;
        Some(Self { directory, inner: place.path.strip_prefix(directory).ok()? })
    }

    /// If this is bookkeeping: the git directory that keeps it, which may be that of a submodule
    /// or a worktree. The stash's log is no bookkeeping, since it is the list of stashes.
    pub fn bookkeeper(&self) -> Option<PathBuf> {
        let is_nested = self.inner.starts_with("modules") || self.inner.starts_with("worktrees");
        let is_owner = |folder: &&Path| {
            let has = |name: &str| self.directory.join(folder).join(name).is_file();
            is_nested && has("HEAD") && (has("config") || has("commondir"))
        };
        let owner = self.inner.ancestors().skip(1).find(is_owner).unwrap_or(Path::new(""));
        let own = self.inner.strip_prefix(owner).ok()?;
        let is_listed = BOOKKEEPING.iter().any(|name| own.starts_with(name));
        (is_listed && own != Path::new("logs/refs/stash")).then(|| self.directory.join(owner))
    }

    pub fn is_inner(&self) -> bool {
        !self.inner.as_os_str().is_empty()
    }
}
