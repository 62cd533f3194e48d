//! The top two levels of the tree.

use std::iter::once;

use super::files::{FolderEntry, ProjectFiles};
use super::section::{Section, quoted, some_of};

const MOST_AT_TOP: usize = 60;
const MOST_FOLDERS: usize = 16;
const MOST_IN_FOLDER: usize = 12;
/// What is in these was not written by hand.
const MADE: [&str; 9] =
    ["node_modules", "target", "dist", "build", "out", "vendor", "venv", "coverage", "__pycache__"];

pub fn describe(files: &ProjectFiles) -> Option<Section> {
    let mut top = files.list("");
    top.retain(|entry| entry.name != ".git");
    top.sort_by_key(|entry| (is_hidden(entry), !entry.is_folder));
    let is_worth_opening = |entry: &&FolderEntry| {
        entry.is_folder && !is_hidden(entry) && !MADE.iter().any(|name| entry.name == *name)
    };
    let folders = top.iter().filter(is_worth_opening).take(MOST_FOLDERS).filter_map(|folder| {
        let inside = names(&files.list(&folder.name), MOST_IN_FOLDER);
        (!inside.is_empty()).then(|| format!("{}/: {inside}", quoted(&folder.name)))
    });
    Section::list("Files:", once(names(&top, MOST_AT_TOP)).chain(folders), "Use glob")
}

fn is_hidden(entry: &FolderEntry) -> bool {
    entry.name.as_encoded_bytes().starts_with(b".")
}

fn names(entries: &[FolderEntry], most: usize) -> String {
    let name = |entry: &FolderEntry| quoted(&entry.name) + if entry.is_folder { "/" } else { "" };
    some_of(&entries.iter().map(name).collect::<Vec<_>>(), most)
}
