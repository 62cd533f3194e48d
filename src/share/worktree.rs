//! A git worktree and branch for one chat. Everything here blocks.
//!
//! It is all done by libgit2, which starts no program: no hook, filter or monitor that the
//! repository names can run.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use git2::{BranchType, RepositoryOpenFlags, WorktreeAddOptions};
use serde::{Deserialize, Serialize};

use super::worktree_guard::{ensure_nothing_planted, ensure_self_contained, within};
use super::worktree_work::{in_commits, in_files};
use crate::config::Paths;
use crate::fs::{Repository, resolve};
use crate::sandbox::remove_tree;
use crate::scope::{Id, short_name};
use crate::store::{Store, private_dir};

/// Under one project's name, counting those that stay because they hold work.
const MAX_WORKTREES: usize = 64;
/// A sandbox hides the worktree's folder, so unless it is locked, git in there would prune it.
const LOCK_REASON: &str = "a notioncode chat has worked here\n";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Worktree {
    /// Where the chat works: `top`, or the folder below it that the project is in its repository.
    pub root: PathBuf,
    pub branch: String,
    pub top: PathBuf,
    /// The git directory of the working tree that it was made from.
    origin: PathBuf,
    /// The commit that it began at.
    base: String,
}

/// One that outlasts its chat.
#[derive(Debug, Serialize, Deserialize)]
pub struct KeptWorktree {
    #[serde(flatten)]
    pub worktree: Worktree,
    /// A clause, such as "its branch has commits that the project lacks".
    #[serde(default)]
    pub reason: String,
}

impl Worktree {
    /// At the commit that the project is on. Changes that are not committed stay behind.
    pub(super) fn add(paths: &Paths, name: &str, project: &Path, chat: &Id) -> Result<Self> {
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
            "{} has {MAX_WORKTREES} already; `git worktree remove --force --force PATH` discards \
             one that is done",
            folder.display()
        );
        let label = format!("chat-{}", short_name(chat));
        let top = folder.canonicalize()?.join(&label);
        let worktree = Self {
            root: top.join(project.strip_prefix(&repository.top)?).components().collect(),
            branch: format!("notioncode/{label}"),
            top,
            origin: repository.own.clone(),
            base: head.id().to_string(),
        };
        let directory = worktree.git_directory(&git);
        ensure!(!worktree.top.exists() && !directory.exists(), "{label} is taken; try again");
        let commit = head.id();
        worktree.change(&git, |git| {
            git.branch(&worktree.branch, &git.find_commit(commit)?, false)?;
            Ok(())
        })?;
        let check_out = || {
            worktree.change(&git, |git| {
                let branch = git.find_branch(&worktree.branch, BranchType::Local)?;
                let mut options = WorktreeAddOptions::new();
                options.lock(true).reference(Some(branch.get()));
                git.worktree(&label, &worktree.top, Some(&options))?;
                Ok(fs_err::write(directory.join("locked"), LOCK_REASON)?)
            })?;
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

    /// Removes it and its branch, unless it holds work or there is any doubt.
    pub fn remove_or_keep(self, store: &Store) -> Option<KeptWorktree> {
        let reason = match self.remove_if_empty(store) {
            Ok(work) => work?,
            Err(error) => format!("it could not be checked or removed ({error:#})"),
        };
        tracing::info!(path = ?self.top, "a worktree is left as it is: {reason}");
        self.top.exists().then_some(KeptWorktree { worktree: self, reason })
    }

    /// Returns why not, as a clause.
    fn remove_if_empty(&self, store: &Store) -> Result<Option<String>> {
        let git = open(&self.origin)?;
        ensure_self_contained(git.commondir())?;
        let directory = self.git_directory(&git);
        let lock = directory.join("locked");
        if lock.exists() && fs_err::read(&lock)? != LOCK_REASON.as_bytes() {
            return Ok(Some("someone has locked it".to_owned()));
        }
        if !self.top.exists() {
            // Git may now prune its data. The branch stays.
            let _ = self.change(&git, |_| Ok(fs_err::remove_file(lock)?));
            return Ok(None);
        }
        // Not through its `.git` file, which the chat could point elsewhere.
        let mut own = open(&directory)?;
        own.set_workdir(&self.top, false)?;
        let merged = [git.head()?.peel_to_commit()?.id(), self.base.parse()?];
        let work = match in_commits(&own, &self.branch, merged)? {
            None => in_files(&own, &self.top, store)?,
            found => found,
        };
        if work.is_none() {
            self.remove(&git)?;
        }
        Ok(work)
    }

    fn remove(&self, git: &git2::Repository) -> Result<()> {
        self.change(git, |git| {
            remove_tree(&self.top);
            remove_tree(&self.git_directory(git));
            // This is refused while another worktree is on it.
            Ok(git.find_branch(&self.branch, BranchType::Local)?.delete()?)
        })
    }

    /// All that writes goes through here. `work` gets the repository, opened anew.
    fn change(
        &self,
        git: &git2::Repository,
        work: impl FnOnce(&git2::Repository) -> Result<()> + Send,
    ) -> Result<()> {
        // By the path that was checked, since libgit2's has been through any link.
        let common = self.origin.ancestors().nth(if git.is_worktree() { 2 } else { 0 });
        let (common, folder) = common.zip(self.top.parent()).context("it has no folder")?;
        let is_same = git.commondir() == common;
        ensure!(is_same, "the repository's git directory has moved");
        within(git, [common, folder], || work(&open(&self.origin)?))
    }

    fn git_directory(&self, git: &git2::Repository) -> PathBuf {
        git.commondir().join("worktrees").join(self.top.file_name().unwrap_or_default())
    }
}

fn open(path: &Path) -> Result<git2::Repository> {
    let no_ceilings: [&Path; 0] = [];
    Ok(git2::Repository::open_ext(path, RepositoryOpenFlags::NO_SEARCH, no_ceilings)?)
}
