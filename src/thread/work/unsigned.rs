//! Notices a commit that the user's own git would have signed. The sandbox has no key to sign with.

use std::path::{Path, PathBuf};

use jiff::Timestamp;

use crate::fs::{Repository, Stamp, git_directory, regular, work_tree_top};
use crate::sandbox::Confinement;
use crate::tasks::blocking;

const NOTE: &str = "The commit is unsigned, though the user's git settings sign commits. To sign \
    it, call opencode_unsandboxed with `git commit --amend --no-edit -S`, or for several commits \
    `git rebase --force-rebase -S BASE`.";

/// Made before a command starts. It costs two `stat`s unless the command moves `HEAD`.
pub struct CommitWatch {
    root: PathBuf,
    reflog: PathBuf,
    before: Option<Stamp>,
    started: Timestamp,
}

impl CommitWatch {
    pub fn start(confinement: &Confinement) -> Self {
        let root = confinement.root.clone();
        let outer_top = confinement.outer_git_directory().and_then(|_| work_tree_top(&root));
        let directory = outer_top.map_or_else(|| root.join(".git"), git_directory);
        let reflog = directory.join("logs/HEAD");
        Self { root, before: stamp_of(&reflog), reflog, started: Timestamp::now() }
    }

    pub async fn note(self) -> Option<String> {
        if stamp_of(&self.reflog) == self.before {
            return None;
        }
        let is_unsigned = blocking(move || self.has_unsigned_commit()).await?;
        is_unsigned.then(|| NOTE.to_owned())
    }

    fn has_unsigned_commit(&self) -> Option<bool> {
        let found = Repository::find(&self.root, &std::env::home_dir()?)?;
        regular(found.common.join("config"))?;
        let repository = git2::Repository::open(&found.own).ok()?;
        let signs = repository.config().ok()?.get_bool("commit.gpgsign").ok()?;
        let head = repository.head().ok()?.peel_to_commit().ok()?;
        // Git's clock is a coarser one.
        let is_new = head.time().seconds() + 1 >= self.started.as_second();
        Some(signs && is_new && head.header_field_bytes("gpgsig").is_err())
    }
}

fn stamp_of(path: &Path) -> Option<Stamp> {
    path.symlink_metadata().ok().as_ref().map(Stamp::of)
}
