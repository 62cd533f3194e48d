//! Finds what would be lost with a chat's worktree, and says it in a clause. Everything blocks.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use git2::{Delta, DiffDelta, DiffOptions, Oid, Repository, RepositoryState};

use crate::history::is_cache;
use crate::store::Store;

const GITLINK_MODE: u32 = 0o160_000;

/// `merged` are commits whose history is no work of the chat's, or has been taken.
pub fn in_commits(own: &Repository, branch: &str, merged: [Oid; 2]) -> Result<Option<String>> {
    let branch = format!("refs/heads/{branch}");
    let head = own.head()?;
    if head.name_bytes() != branch.as_bytes() || own.state() != RepositoryState::Clean {
        return Ok(Some("it is off its branch, or amid a merge or the like".to_owned()));
    }
    let mut walk = own.revwalk()?;
    walk.push(head.peel_to_commit()?.id())?;
    merged.into_iter().try_for_each(|id| walk.hide(id))?;
    if walk.next().transpose()?.is_some() {
        return Ok(Some("its branch has commits that the project's branch lacks".to_owned()));
    }

    let mut walk = own.revwalk()?;
    for id in logged_commits(own, &branch)? {
        walk.push(id)?;
    }
    merged.into_iter().try_for_each(|id| walk.hide(id))?;
    for lasting in ["heads", "tags", "remotes"] {
        walk.hide_glob(lasting)?;
    }
    let loose = walk.next().transpose()?;
    Ok(loose.map(|id| format!("only its reflog has the commit {id}")))
}

/// All that it has been on, but for those that an amendment has replaced.
fn logged_commits(own: &Repository, branch: &str) -> Result<Vec<Oid>> {
    let mut commits = Vec::new();
    let mut amended = Vec::new();
    for name in ["HEAD", branch] {
        for entry in own.reflog(name)?.iter() {
            commits.extend([entry.id_old(), entry.id_new()]);
            if entry.message_bytes().is_some_and(|words| words.starts_with(b"commit (amend)")) {
                amended.push(entry.id_old());
            }
        }
    }
    commits.retain(|id| !id.is_zero() && !amended.contains(id));
    Ok(commits)
}

/// An ignored file counts, since nothing could bring it back. A cache does not.
pub fn in_files(own: &Repository, top: &Path, store: &Store) -> Result<Option<String>> {
    let tree = own.head()?.peel_to_tree()?;
    let mut options = DiffOptions::new();
    options.include_untracked(true).include_ignored(true).include_unreadable(true);
    options.ignore_submodules(true);
    // It compares with the commit, since the index can be told to overlook a file.
    let changed = own.diff_tree_to_workdir(Some(&tree), Some(&mut options))?;
    let staged = own.diff_tree_to_index(Some(&tree), None, None)?;
    let name = |delta: &DiffDelta| delta.new_file().path().unwrap_or(Path::new("")).to_owned();
    let is_cached = |delta: &DiffDelta| {
        let path = top.join(name(delta));
        let mut folders = path.ancestors().take_while(|folder| *folder != top);
        matches!(delta.status(), Delta::Untracked | Delta::Ignored)
            && folders.any(|folder| is_cache(store, folder))
    };
    if let Some(delta) = changed.deltas().chain(staged.deltas()).find(|it| !is_cached(it)) {
        return Ok(Some(format!("{} is not as committed", name(&delta).display())));
    }

    for entry in own.index()?.iter().filter(|entry| entry.mode == GITLINK_MODE) {
        let name = Path::new(OsStr::from_bytes(&entry.path));
        if !top.join(name).read_dir().is_ok_and(|mut entries| entries.next().is_none()) {
            return Ok(Some(format!("the submodule {} is not empty", name.display())));
        }
    }
    let nested = nested_repository(top)?;
    Ok(nested.map(|path| format!("{} is a repository of its own", path.display())))
}

/// No diff shows a `.git`.
fn nested_repository(top: &Path) -> Result<Option<PathBuf>> {
    let mut folders = vec![top.to_owned()];
    while let Some(folder) = folders.pop() {
        for entry in fs_err::read_dir(&folder)? {
            let entry = entry?;
            let is_folder = entry.file_type()?.is_dir();
            if entry.file_name().eq_ignore_ascii_case(".git") && (is_folder || folder != top) {
                return Ok(Some(entry.path().strip_prefix(top)?.to_owned()));
            }
            if is_folder {
                folders.push(entry.path());
            }
        }
    }
    Ok(None)
}
