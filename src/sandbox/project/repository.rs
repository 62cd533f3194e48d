//! Finds the git directory of a root, believing nothing that a command could have written.

use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

#[derive(Clone, Debug, PartialEq)]
pub struct Repository {
    /// The top of the working tree: the root or a folder above it.
    pub top: PathBuf,
    /// The working tree's own git directory.
    pub own: PathBuf,
    /// Holds the objects and `config`. It differs from `own`, and contains it, for a linked worktree.
    pub common: PathBuf,
}

impl Repository {
    pub fn find(root: &Path, user_home: &Path) -> Option<Self> {
        // A repository of the whole home holds the user's dot-files, and is no part of this project.
        let mut folders = root.ancestors().take_while(|folder| !user_home.starts_with(folder));
        let (top, entry) = folders
            .find_map(|folder| Some((folder, folder.join(".git").symlink_metadata().ok()?)))?;
        if ![nix::unistd::geteuid().as_raw(), root.metadata().ok()?.uid()].contains(&entry.uid()) {
            return None;
        }
        let marker = top.join(".git");
        if entry.is_dir() {
            return Some(Self { top: top.to_owned(), own: marker.clone(), common: marker });
        }
        // Anyone who can write the root can point `.git` anywhere, so the far end has to point back.
        let own = follow(&marker, "gitdir:")?;
        let common = if follow(&own.join("gitdir"), "").is_some_and(|back| back == marker) {
            own.parent().filter(|folder| folder.ends_with("worktrees"))?.parent()?.to_owned()
        } else {
            let worktree = git2::Config::open(&regular(own.join("config"))?)
                .ok()?
                .get_path("core.worktree")
                .ok()?;
            (own.join(worktree).canonicalize().ok()? == top).then(|| own.clone())?
        };
        let genuine = common.join("HEAD").is_file() && common.join("objects").is_dir();
        genuine.then(|| Self { top: top.to_owned(), own, common })
    }
}

/// The path that a one-line file names after `prefix`.
fn follow(file: &Path, prefix: &str) -> Option<PathBuf> {
    let mut text = String::new();
    std::fs::File::open(regular(file.to_owned())?)
        .ok()?
        .take(8192)
        .read_to_string(&mut text)
        .ok()?;
    file.parent()?.join(text.strip_prefix(prefix)?.trim()).canonicalize().ok()
}

/// Reading a FIFO would hang the server.
pub fn regular(path: PathBuf) -> Option<PathBuf> {
    path.symlink_metadata().is_ok_and(|metadata| metadata.is_file()).then_some(path)
}
