//! A git worktree and branch for one chat. Everything here blocks.
//!
//! It is all done by libgit2, which starts no program: no hook, filter or monitor that the
//! repository names can run.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use git2::{
    BranchType, DiffOptions, Oid, RepositoryOpenFlags, RepositoryState, WorktreeAddOptions,
};
use serde::{Deserialize, Serialize};

use super::worktree_guard::{ensure_nothing_planted, ensure_self_contained};
use crate::config::Paths;
use crate::fs::{Repository, resolve};
use crate::sandbox::remove_tree;
use crate::scope::Id;
use crate::store::private_dir;

/// Under one project's name, counting those that stay because they hold work.
const MAX_WORKTREES: usize = 64;
const GITLINK_MODE: u32 = 0o160_000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Worktree {
    /// Where the chat works: `top`, or the folder below it that the project is in its repository.
    pub root: PathBuf,
    pub branch: String,
    top: PathBuf,
    /// The git directory of the working tree that it was made from.
    origin: PathBuf,
    /// The commit that it began at.
    base: String,
}

impl Worktree {
    /// At the commit that the project is on. Changes that are not committed stay behind.
    pub(super) fn add(paths: &Paths, name: &str, project: &Path) -> Result<Self> {
        let repository = Repository::find(project, &resolve(&paths.home))
            .context("the project is not in a git repository")?;
        ensure_self_contained(&repository.common)?;
        let git = open(&repository.own)?;
        let head = git.head().and_then(|head| head.peel_to_commit());
        let head = head.context("the repository has no commit yet")?;

        let folder = paths.worktrees.join(name);
        private_dir(&folder)?;
        ensure!(
            fs_err::read_dir(&folder)?.count() < MAX_WORKTREES,
            "{} has {MAX_WORKTREES} already; `git worktree remove` takes away those that are done",
            folder.display()
        );
        let label = Id::mint("chat").replace('_', "-");
        let top = folder.canonicalize()?.join(&label);
        let worktree = Self {
            root: top.join(project.strip_prefix(&repository.top)?).components().collect(),
            branch: format!("notioncode/{label}"),
            top,
            origin: repository.own.clone(),
            base: head.id().to_string(),
        };
        let branch = git.branch(&worktree.branch, &head, false)?.into_reference();
        let check_out = || {
            let mut options = WorktreeAddOptions::new();
            git.worktree(&label, &worktree.top, Some(options.reference(Some(&branch))))?;
            ensure!(
                worktree.root.canonicalize().is_ok_and(|real| real == worktree.root),
                "the project's folder is not in the last commit"
            );
            ensure_nothing_planted(&open(&worktree.top)?, &worktree.top, &repository)
        };
        if let Err(error) = check_out() {
            let _ = worktree.remove(&git);
            return Err(error);
        }
        Ok(worktree)
    }

    /// Removes it and its branch, unless it holds work or there is any doubt. Returns whether it
    /// is still there.
    pub fn stays(&self) -> bool {
        let remove_if_empty = || {
            let git = open(&self.origin)?;
            ensure_self_contained(git.commondir())?;
            ensure!(!self.holds_work(&git)?, "it holds work");
            self.remove(&git)
        };
        if let Err(reason) = remove_if_empty() {
            tracing::info!(path = ?self.top, "a worktree is left as it is: {reason:#}");
        }
        self.top.exists()
    }

    /// Work is a commit that the project lacks, and any file that is not as committed. An ignored
    /// file counts, since nothing could bring it back.
    fn holds_work(&self, git: &git2::Repository) -> Result<bool> {
        // Not through its `.git` file, which the chat could point elsewhere.
        let mut own = open(&self.git_directory(git))?;
        own.set_workdir(&self.top, false)?;
        let head = own.head()?;
        let is_on_branch = head.name_bytes() == format!("refs/heads/{}", self.branch).as_bytes();
        if !is_on_branch || own.state() != RepositoryState::Clean {
            return Ok(true);
        }
        let tip = head.peel_to_commit()?;
        let project_tip = git.head()?.peel_to_commit()?.id();
        let is_merged =
            tip.id() == project_tip || git.graph_descendant_of(project_tip, tip.id())?;
        if !is_merged && tip.id() != self.base.parse::<Oid>()? {
            return Ok(true);
        }

        let tree = tip.tree()?;
        let mut options = DiffOptions::new();
        options.include_untracked(true).include_ignored(true).include_unreadable(true);
        options.ignore_submodules(true);
        // It compares with the commit, since the index can be told to overlook a file.
        let changed = own.diff_tree_to_workdir(Some(&tree), Some(&mut options))?;
        let staged = own.diff_tree_to_index(Some(&tree), None, None)?;
        let index = own.index()?;
        let mut submodules = index.iter().filter(|entry| entry.mode == GITLINK_MODE);
        let is_filled = |entry: git2::IndexEntry| {
            let folder = self.top.join(&*String::from_utf8_lossy(&entry.path));
            !folder.read_dir().is_ok_and(|mut entries| entries.next().is_none())
        };
        let is_locked = own.path().join("locked").exists();
        Ok(changed.deltas().len() + staged.deltas().len() > 0
            || is_locked
            || submodules.any(is_filled))
    }

    fn remove(&self, git: &git2::Repository) -> Result<()> {
        remove_tree(&self.top);
        remove_tree(&self.git_directory(git));
        // This is refused while another worktree is on it.
        Ok(git.find_branch(&self.branch, BranchType::Local)?.delete()?)
    }

    fn git_directory(&self, git: &git2::Repository) -> PathBuf {
        git.commondir().join("worktrees").join(self.top.file_name().unwrap_or_default())
    }
}

fn open(path: &Path) -> Result<git2::Repository> {
    let no_ceilings: [&Path; 0] = [];
    Ok(git2::Repository::open_ext(path, RepositoryOpenFlags::NO_SEARCH, no_ceilings)?)
}
