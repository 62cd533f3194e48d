//! Prints files, diffs and remarks.

use std::path::Path;

use anyhow::Result;

use crate::cli::terminal::{diff, one_line, say};
use crate::history::{ChangeKind, ChangedFile, FileDiff, Reverted};

/// Of a longer list of files, only the start is printed.
const MAX_LISTED_FILES: usize = 20;

pub fn report(root: &Path, verb: &str, reverted: &Reverted) -> Result<()> {
    let Some(job_id) = &reverted.job_id else {
        return show_diffs(&reverted.diffs, &reverted.remarks, "Nothing would change.");
    };
    let summary = one_line(&reverted.summary);
    if reverted.files.is_empty() && reverted.remarks.is_empty() {
        say(format!("{verb} {summary}. The files were already as before, so none was written."))?;
    } else {
        say(format!("{verb} {summary}:"))?;
    }
    show_files(root, job_id, &reverted.files)?;
    show_remarks(&reverted.remarks)?;
    Ok(say(format!("To take this back: notioncode undo {job_id}"))?)
}

pub fn show_files(root: &Path, job_id: &str, files: &[ChangedFile]) -> Result<()> {
    for file in files.iter().take(MAX_LISTED_FILES) {
        let label = label(root, file.kind, file.moved_from.as_deref(), &file.path);
        say(format!("    {label}"))?;
    }
    if files.len() > MAX_LISTED_FILES {
        let rest = files.len() - MAX_LISTED_FILES;
        say(format!("    and {rest} more: notioncode log {job_id} --stat"))?;
    }
    Ok(())
}

pub fn show_remarks(remarks: &[String]) -> Result<()> {
    Ok(remarks.iter().try_for_each(|remark| say(format!("    {}", one_line(remark))))?)
}

pub fn show_diffs(diffs: &[FileDiff], remarks: &[String], if_none: &str) -> Result<()> {
    if diffs.is_empty() && remarks.is_empty() {
        say(if_none)?;
    }
    diffs.iter().try_for_each(|file| say(diff(&file.patch)))?;
    Ok(remarks.iter().try_for_each(|remark| say(one_line(remark)))?)
}

/// A line for each file with its counts of lines, and one with the totals.
pub fn show_counts(root: &Path, diffs: &[FileDiff], remarks: &[String]) -> Result<()> {
    for file in diffs {
        let label = label(root, file.kind, file.moved_from.as_deref(), &file.path);
        match (file.additions, file.deletions) {
            (0, 0) => say(label)?,
            (additions, deletions) => say(format!("{label}  +{additions} -{deletions}"))?,
        }
    }
    remarks.iter().try_for_each(|remark| say(one_line(remark)))?;
    let additions: usize = diffs.iter().map(|file| file.additions).sum();
    let deletions: usize = diffs.iter().map(|file| file.deletions).sum();
    let files = diffs.chunk_by(|one, other| one.path == other.path).count();
    Ok(say(format!("{} changed, +{additions} -{deletions}", count_of_files(files)))?)
}

pub fn count_of_files(count: usize) -> String {
    if count == 1 { "1 file".to_owned() } else { format!("{count} files") }
}

fn label(root: &Path, kind: ChangeKind, moved_from: Option<&Path>, path: &Path) -> String {
    let name = |path: &Path| one_line(path.strip_prefix(root).unwrap_or(path).display());
    let letter = match kind {
        ChangeKind::Add => 'A',
        ChangeKind::Update => 'M',
        ChangeKind::Delete => 'D',
        ChangeKind::Move => 'R',
    };
    match moved_from {
        Some(source) => format!("{letter} {} -> {}", name(source), name(path)),
        None => format!("{letter} {}", name(path)),
    }
}
