//! Recognises the inner files of a git directory by their paths, also when the directory is gone.

use std::path::Path;

use crate::fs::ConfinedPath;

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

    pub fn is_inner(&self) -> bool {
        !self.inner.as_os_str().is_empty()
    }
}
