//! Finds the git directory of a folder.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::confined::read_entry;
use super::resolve::resolve;
use crate::linux::files::open_base;

/// A file that names a path is no longer than this.
const MAX_POINTER_BYTES: usize = 8192;

#[derive(Clone, Debug, PartialEq)]
pub struct Repository {
    /// The top of the working tree: the root or a folder above it.
    pub top: PathBuf,
    /// The working tree's own git directory.
    pub own: PathBuf,
    /// Holds the objects and `config`. For a linked worktree it differs from `own`, and holds it.
    pub common: PathBuf,
}

impl Repository {
    /// Believes nothing that a command could have written, so the result is fit to be granted.
    pub fn find(root: &Path, user_home: &Path) -> Option<Self> {
        // A repository of the whole home holds the user's dot-files, and is no part of a project.
        let top = work_tree_top(root).filter(|top| !user_home.starts_with(top))?;
        let marker = top.join(".git");
        let entry = marker.symlink_metadata().ok()?;
        let owners = [nix::unistd::geteuid().as_raw(), root.metadata().ok()?.uid()];
        if !owners.contains(&entry.uid()) {
            return None;
        }
        if entry.is_dir() {
            return Some(Self { top: top.to_owned(), own: marker.clone(), common: marker });
        }
        // Anyone who can write the root can point `.git` anywhere, so the far end must point back.
        let own = read_pointer(&marker, "gitdir:")?;
        let common = if read_pointer(&own.join("gitdir"), "") == Some(marker) {
            let worktrees = own.parent().filter(|folder| folder.ends_with("worktrees"))?;
            worktrees.parent()?.to_owned()
        } else if configured_work_tree(&own)? == top {
            own.clone()
        } else {
            return None;
        };
        let is_genuine = common.join("HEAD").is_file() && common.join("objects").is_dir();
        is_genuine.then(|| Self { top: top.to_owned(), own, common })
    }
}

/// The nearest folder with a `.git`, at or above `folder`.
pub fn work_tree_top(folder: &Path) -> Option<&Path> {
    folder.ancestors().find(|folder| folder.join(".git").symlink_metadata().is_ok())
}

/// Where git would look for the directory of the working tree at `top`. In a linked worktree or a
/// submodule, `.git` is a file that names it. The result need not exist, and is not to be trusted.
pub fn git_directory(top: &Path) -> PathBuf {
    let marker = top.join(".git");
    read_pointer(&marker, "gitdir:").unwrap_or_else(|| resolve(&marker))
}

/// The path, if a regular file is there. Reading a FIFO would hang the server.
pub fn regular(path: PathBuf) -> Option<PathBuf> {
    path.symlink_metadata().is_ok_and(|metadata| metadata.is_file()).then_some(path)
}

/// The path that a one-line file names after `prefix`.
fn read_pointer(file: &Path, prefix: &str) -> Option<PathBuf> {
    let folder = file.parent()?;
    let name = Path::new(file.file_name()?);
    let text = read_entry(open_base(folder).ok()?, name, libc::S_IFREG, MAX_POINTER_BYTES).ok()?;
    let target = text.strip_prefix(prefix.as_bytes())?.trim_ascii();
    Some(resolve(&folder.join(OsStr::from_bytes(target))))
}

fn configured_work_tree(directory: &Path) -> Option<PathBuf> {
    let config = git2::Config::open(&regular(directory.join("config"))?).ok()?;
    let work_tree = config.get_path("core.worktree").ok()?;
    directory.join(work_tree).canonicalize().ok()
}
