//! Recognises a git directory, and reads the small files in one.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use super::names::fold;
use crate::fs::resolve;

/// The entries by which git knows its directory, whatever that is called.
pub(super) const MARKERS: [&str; 4] = ["head", "objects", "refs", "commondir"];
/// The entries of a git directory that can make git run something.
pub(super) const POTENT_ENTRIES: [&str; 5] =
    ["config", "config.worktree", "commondir", "hooks", "rebase-merge"];

const MAX_BYTES: u64 = 4 << 20;

/// Whether a path exists, or will once the change that is being judged has been made.
pub(super) type Exists<'a> = &'a dyn Fn(&Path) -> bool;

pub(super) fn exists_now(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

pub(super) fn has_name(path: &Path, name: &str) -> bool {
    path.file_name().is_some_and(|actual| fold(Path::new(actual)) == name)
}

pub(super) fn is_git_directory(folder: &Path, exists: Exists) -> bool {
    let has = |name| exists(&folder.join(name));
    let is_of_worktree = || {
        let list = folder.parent().filter(|list| has_name(list, "worktrees"));
        list.and_then(Path::parent).is_some_and(|common| is_git_directory(common, exists))
    };
    has_name(folder, ".git")
        || has("HEAD") && (has("commondir") || has("objects") && has("refs"))
        || is_of_worktree()
}

/// Whether it is the file of a repository's own settings.
pub fn is_git_config(path: &Path) -> bool {
    (has_name(path, "config") || has_name(path, "config.worktree"))
        && path.parent().is_some_and(|folder| is_git_directory(folder, &exists_now))
}

/// Opens only a regular file: a FIFO would hang the server, and a device may act on being opened.
pub(super) fn open_regular(path: &Path) -> Option<File> {
    path.metadata().ok().filter(|metadata| metadata.is_file())?;
    File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok()
}

/// `None` if it is too large to be one of git's own.
pub(super) fn read_whole(file: &File) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    let length = file.take(MAX_BYTES + 1).read_to_end(&mut bytes).ok()?;
    (length as u64 <= MAX_BYTES).then_some(bytes)
}

pub(super) fn read_small(path: &Path) -> Option<Vec<u8>> {
    read_whole(&open_regular(path)?)
}

/// Where a `.git` file, a `commondir` or a `gitdir` at `path` leads with this content.
pub(super) fn pointer_target(path: &Path, content: &[u8]) -> Option<PathBuf> {
    let prefix: &[u8] = if has_name(path, ".git") { b"gitdir: " } else { b"" };
    let mut target = content.strip_prefix(prefix)?;
    while let [rest @ .., b'\n' | b'\r'] = target {
        target = rest;
    }
    let is_plain = !target.is_empty() && !target.contains(&0);
    is_plain.then_some(resolve(&path.parent()?.join(OsStr::from_bytes(target))))
}

pub(super) fn follow_pointer(path: &Path) -> Option<PathBuf> {
    pointer_target(path, &read_small(path)?)
}
