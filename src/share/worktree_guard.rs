//! The daemon makes a worktree outside any sandbox, from a repository that commands can write.
//! These checks keep that from doing what a command may not. They block.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};

use crate::fs::{Repository, regular};
use crate::protected::Protected;

/// Making a worktree reads and writes nothing in these, and users do keep links there.
const UNUSED: [&str; 5] = ["hooks", "modules", "lfs", "annex", "fsmonitor--daemon.ipc"];

/// A link could lead to another of the user's repositories, and reading a FIFO would never end.
pub fn ensure_self_contained(git_directory: &Path) -> Result<()> {
    ensure!(
        !git_directory.join("objects/info/alternates").exists(),
        "the repository borrows objects from another one"
    );
    let mut folders = vec![git_directory.to_owned()];
    while let Some(folder) = folders.pop() {
        for entry in fs_err::read_dir(&folder)? {
            let entry = entry?;
            let kind = entry.file_type()?;
            if folder == git_directory && UNUSED.iter().any(|name| entry.file_name() == *name) {
                continue;
            }
            if kind.is_dir() {
                folders.push(entry.path());
            } else {
                let path = entry.path();
                ensure!(kind.is_file(), "{} is a link or a special file", path.display());
            }
        }
    }
    Ok(())
}

/// A commit can hold a protected file that no person has seen, since making one changes no file of
/// the project. So each must be as the user has it.
pub fn ensure_nothing_planted(
    checkout: &git2::Repository,
    top: &Path,
    origin: &Repository,
) -> Result<()> {
    let index = checkout.index()?;
    let files: Vec<_> = index.iter().map(|it| top.join(OsStr::from_bytes(&it.path))).collect();
    for file in Protected::new(top, Some(&origin.common)).obeyed_among(&files) {
        let name = file.strip_prefix(top)?;
        if !is_same(file, origin.top.join(name)) {
            bail!(
                "{} is protected, and the last commit has another version of it than the project; \
                 it must be committed or restored first",
                name.display()
            );
        }
    }
    Ok(())
}

/// A folder is a submodule, of which nothing is checked out.
fn is_same(new: &Path, users: PathBuf) -> bool {
    if let Ok(target) = new.read_link() {
        return users.read_link().is_ok_and(|theirs| theirs == target);
    }
    let size = |path: &Path| path.metadata().map(|metadata| metadata.len()).ok();
    let content = |path: &Path| std::fs::read(path).ok();
    let matches = |users: PathBuf| size(&users) == size(new) && content(&users) == content(new);
    new.is_dir() || regular(users).is_some_and(matches)
}
