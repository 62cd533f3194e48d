//! Whether a change that was computed again, on newer files, is still the one that was approved.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use similar::{Algorithm, DiffOp, DiffTag};

use crate::history::FileDiff;

/// Past this, what others changed in a file is known only roughly.
const SEARCH_TIME: Duration = Duration::from_millis(200);

/// A change as its approver saw it.
#[derive(Clone, Debug)]
pub struct Approval {
    files: Arc<[File]>,
    protected: bool,
}

#[derive(Debug)]
struct File {
    diff: FileDiff,
    /// The new contents. Empty for a deleted file.
    contents: Bytes,
}

/// A line that a diff adds or removes.
struct ChangedLine<'a> {
    /// With its sign.
    text: &'a str,
    /// How many lines of the new contents come before it.
    position: usize,
}

impl Approval {
    pub fn new(diffs: &[FileDiff], contents: &[(PathBuf, Bytes)], protected: bool) -> Self {
        let file = |diff: &FileDiff| {
            let own = contents.iter().find(|(path, _)| *path == diff.path);
            File { diff: diff.clone(), contents: own.map(|own| own.1.clone()).unwrap_or_default() }
        };
        Self { files: diffs.iter().map(file).collect(), protected }
    }

    /// A file in which `again` does anything but add and remove the same lines at the same places.
    pub fn first_difference(&self, again: &Self) -> Option<PathBuf> {
        let is_alike = self.files.len() == again.files.len() && self.protected == again.protected;
        let mut pairs = self.files.iter().zip(again.files.iter());
        let differing = pairs.find(|(approved, file)| !is_alike || !approved.is_same_as(file));
        differing.map(|(approved, _)| approved.diff.path.clone())
    }
}

impl File {
    fn is_same_as(&self, again: &Self) -> bool {
        let names = |diff: &FileDiff| (diff.kind, diff.path.clone(), diff.moved_from.clone());
        let approved = changed_lines(&self.diff.patch);
        let computed = changed_lines(&again.diff.patch);
        if names(&self.diff) != names(&again.diff) || approved.len() != computed.len() {
            return false;
        }
        let others = similar::capture_diff_slices_deadline(
            Algorithm::Myers,
            &lines(&self.contents),
            &lines(&again.contents),
            Some(Instant::now() + SEARCH_TIME),
        );
        approved.iter().zip(&computed).all(|(approved, computed)| {
            approved.text == computed.text && moves(&others, approved.position, computed.position)
        })
    }
}

fn lines(contents: &[u8]) -> Vec<&[u8]> {
    contents.split(|byte| *byte == b'\n').collect()
}

fn changed_lines(patch: &str) -> Vec<ChangedLine<'_>> {
    let mut changed = Vec::new();
    let mut position = 0;
    for text in patch.split('\n').skip_while(|line| !line.starts_with("@@ ")) {
        if text.starts_with("@@ ") {
            let start = text.split(['+', ',']).nth(2).and_then(|start| start.parse().ok());
            position = start.unwrap_or(0_usize).saturating_sub(1);
        }
        if text.starts_with(['+', '-']) {
            changed.push(ChangedLine { text, position });
        }
        position += usize::from(text.starts_with(['+', ' ']));
    }
    changed
}

/// Whether the changes of others take the position `from` to the position `to`.
fn moves(others: &[DiffOp], from: usize, to: usize) -> bool {
    let mut old = 0;
    let mut new = 0;
    for operation in others {
        let old_end = old + operation.old_range().len();
        let new_end = new + operation.new_range().len();
        let is_inside = (old..=old_end).contains(&from) && (new..=new_end).contains(&to);
        if is_inside && (operation.tag() != DiffTag::Equal || from - old == to - new) {
            return true;
        }
        old = old_end;
        new = new_end;
    }
    false
}
