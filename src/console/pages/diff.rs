//! A coloured diff.

use std::path::Path;

use maud::{Html, html};

use super::patch::{PatchRow, PatchedFile, parse};
use super::pieces::{count, empty, file_name, tag};
use crate::history::{ChangeKind, FileDiff};
use crate::legible::plain;

/// A browser lays out only the blocks that are in view, so a long diff opens at once.
const BLOCK_ROWS: usize = 100;
/// What a phone can hold.
const MAX_FILES: usize = 500;
const MAX_ROWS: usize = 20_000;
const MAX_BYTES: usize = 4 << 20;

/// How much more may be shown, and what has been left out.
struct Allowance {
    rows: usize,
    bytes: usize,
    is_exceeded: bool,
}

pub fn of_files(root: &Path, diffs: &[FileDiff], remarks: &[String]) -> Html {
    if diffs.is_empty() && remarks.is_empty() {
        return empty("No file has changed", "There is no diff to show.");
    }
    let mut files = Vec::new();
    for diff in diffs {
        files.extend(parse(&diff.patch).into_iter().map(|file| (file, Some(diff.kind))));
    }
    let additions = diffs.iter().map(|diff| diff.additions).sum();
    let deletions = diffs.iter().map(|diff| diff.deletions).sum();
    let file_count = diffs.chunk_by(|one, other| one.path == other.path).count();
    html! {
        #diff {
            p .totals { (count(file_count, "file")) " changed " (counts(additions, deletions)) }
            @for remark in remarks { p .warning { (plain(remark)) } }
            (list(root, &files, "notioncode diff"))
        }
    }
}

/// For a request.
pub fn of_text(root: &Path, patch: &str) -> Html {
    let files: Vec<_> = parse(patch).into_iter().map(|file| (file, None)).collect();
    list(root, &files, "notioncode approve")
}

/// `command` shows the whole, should this not.
fn list(root: &Path, files: &[(PatchedFile, Option<ChangeKind>)], command: &str) -> Html {
    let is_exceeded = files.len() > MAX_FILES;
    let mut allowance = Allowance { rows: MAX_ROWS, bytes: MAX_BYTES, is_exceeded };
    let shown = files.iter().take(MAX_FILES);
    let shown: Vec<_> = shown.map(|(file, kind)| one(root, file, *kind, &mut allowance)).collect();
    html! {
        @if allowance.is_exceeded {
            p .warning {
                "This is too long to show whole, and parts are left out. Run "
                code { (command) } " to see all of it."
            }
        }
        @for file in shown { (file) }
    }
}

fn one(
    root: &Path,
    file: &PatchedFile,
    kind: Option<ChangeKind>,
    allowance: &mut Allowance,
) -> Html {
    let rows = &file.rows;
    let additions = rows.iter().filter(|row| matches!(row, PatchRow::Added(..))).count();
    let deletions = rows.iter().filter(|row| matches!(row, PatchRow::Removed(..))).count();
    let shown = rows.iter().take_while(|row| allowance.take(row)).count();
    let name = file_name(root, Path::new(file.path));
    html! {
        details .file open data-key=(name) {
            summary {
                code .grow {
                    @if let Some(source) = file.moved_from {
                        (file_name(root, Path::new(source))) " → "
                    }
                    (name)
                }
                @match kind {
                    Some(ChangeKind::Add) => (tag("good", "new")),
                    Some(ChangeKind::Delete) => (tag("bad", "deleted")),
                    _ => {}
                }
                (counts(additions, deletions))
            }
            @for block in rows[..shown].chunks(BLOCK_ROWS) {
                .lines.full[block.len() == BLOCK_ROWS] { @for row in block { (line(row)) } }
            }
            @if shown < rows.len() {
                .lines { p .note { (count(rows.len() - shown, "more line")) " left out" } }
            }
        }
    }
}

fn line(row: &PatchRow) -> Html {
    match *row {
        PatchRow::Added(number, text) => html! { ins data-n=(number) { (plain(text)) } },
        PatchRow::Removed(number, text) => html! { del data-n=(number) { (plain(text)) } },
        PatchRow::Kept(number, text) => html! { p data-n=(number) { (plain(text)) } },
        PatchRow::Note(text) => html! { p .note { (plain(text)) } },
    }
}

fn counts(additions: usize, deletions: usize) -> Html {
    html! {
        span .counts {
            @if additions > 0 { span .added { "+" (additions) } }
            @if deletions > 0 { " " span .removed { "−" (deletions) } }
        }
    }
}

impl Allowance {
    fn take(&mut self, row: &PatchRow) -> bool {
        let (PatchRow::Added(_, text)
        | PatchRow::Removed(_, text)
        | PatchRow::Kept(_, text)
        | PatchRow::Note(text)) = row;
        if self.rows == 0 || text.len() > self.bytes {
            self.is_exceeded = true;
            return false;
        }
        self.rows -= 1;
        self.bytes -= text.len();
        true
    }
}
