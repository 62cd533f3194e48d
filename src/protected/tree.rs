//! Lists what a move or a link would bring along.

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

pub(super) struct Tree {
    /// All but the folders, each with the path that it is about to have.
    pub files: Vec<(PathBuf, PathBuf)>,
    /// False if a folder's mode, or the length of its path, hid what is in it.
    pub is_whole: bool,
}

/// Follows no link, and looks at no more than `budget` entries, the top levels first.
pub(super) fn files_beneath(source: &Path, destination: &Path, mut budget: usize) -> Tree {
    let top = (source.to_owned(), destination.to_owned());
    let mut tree = Tree { files: Vec::new(), is_whole: true };
    let mut folders = VecDeque::new();
    match source.symlink_metadata() {
        Ok(metadata) if metadata.is_dir() => folders.push_back(top),
        Ok(_) => tree.files.push(top),
        Err(error) => tree.is_whole = error.kind() != ErrorKind::PermissionDenied,
    }
    while let Some((source, destination)) = folders.pop_front().filter(|_| budget > 0) {
        // The dot fails for a folder that can be listed but not searched.
        let entries = source.join(".").read_dir();
        tree.is_whole &= entries.as_ref().err().is_none_or(|it| it.kind() == ErrorKind::NotFound);
        for entry in entries.into_iter().flatten().flatten().take(budget) {
            budget -= 1;
            let name = entry.file_name();
            let pair = (source.join(&name), destination.join(&name));
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                folders.push_back(pair);
            } else {
                tree.files.push(pair);
            }
        }
    }
    tree
}
