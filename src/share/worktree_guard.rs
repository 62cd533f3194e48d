//! The daemon makes a worktree outside any sandbox, from a repository that commands can write.
//! These checks keep that from doing what a command may not. They block.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use git2::Config;

use crate::fs::{Repository, regular};
use crate::linux::do_confined;
use crate::linux::plan::Grants;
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

/// A running command can plant a link after that check. So `work` can reach nothing but the git
/// directory, the folder of the worktrees, and the settings that `git` has read.
pub fn within<T: Send>(
    git: &git2::Repository,
    folders: [&Path; 2],
    work: impl FnOnce() -> Result<T> + Send,
) -> Result<T> {
    let write = folders.map(Path::to_owned).into();
    do_confined(&Grants { list: Vec::new(), read: settings_files(git)?, write }, work)
}

/// libgit2 fails if it cannot read one. It does not say which file names another, so a relative
/// name is tried beside each.
fn settings_files(git: &git2::Repository) -> Result<Vec<PathBuf>> {
    const NAMING: &str = r"^(include(if\..*)?\.path|core\.attributesfile)$";
    let home = std::env::home_dir().unwrap_or_default();
    let usual = [Config::find_system(), Config::find_xdg(), Config::find_global()];
    let mut files: BTreeSet<_> = usual.into_iter().flatten().collect();
    files.extend([git.commondir().join("config"), home.join(".config/git/attributes")]);
    git.config()?.entries(Some(NAMING))?.for_each(|entry| {
        let bytes = if entry.has_value() { entry.value_bytes() } else { &[] };
        let name = Path::new(OsStr::from_bytes(bytes));
        let name = name.strip_prefix("~").map_or(name.to_owned(), |rest| home.join(rest));
        let beside = files.iter().map(|file| file.with_file_name(&name));
        files.extend(beside.filter(|path| path.is_file()).collect::<Vec<_>>());
    })?;
    // The repository's own is granted with its folder, and could by now be a link.
    files.remove(&git.commondir().join("config"));
    Ok(files.iter().filter_map(|file| regular(file.canonicalize().ok()?)).collect())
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_that_comes_after_the_check_leads_nowhere() {
        let temporary = tempfile::tempdir().unwrap();
        let base = temporary.path().canonicalize().unwrap();
        let [ours, theirs] = ["ours", "theirs"].map(|name| base.join(name));
        let git = git2::Repository::init_bare(&ours).unwrap();
        let canary = git2::Repository::init_bare(&theirs).unwrap().blob(b"canary").unwrap();
        ensure_self_contained(&ours).unwrap();
        std::fs::remove_dir_all(ours.join("objects")).unwrap();
        std::os::unix::fs::symlink(theirs.join("objects"), ours.join("objects")).unwrap();

        let reach = || {
            let git = git2::Repository::open_bare(&ours)?;
            Ok([git.find_blob(canary).is_ok(), git.blob(b"planted").is_ok()])
        };
        assert_eq!(within(&git, [&ours, &ours], reach).unwrap(), [false, false]);
        assert_eq!(reach().unwrap(), [true, true]);
    }
}
