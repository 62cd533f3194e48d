//! Judges what git is about to rename into place: its settings, and a rebase's to-do list.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::git_config::{Setting, parse};
use super::git_directory::{open_regular, read_whole};
use super::git_settings::runs_nothing;
use super::names::{self, fold};
use crate::fs::resolve;
use crate::linux::has_writer;

/// The content of a file, unless it could still change under another name or an open descriptor.
pub(super) fn read_final(path: &Path) -> Option<Vec<u8>> {
    let file = open_regular(path)?;
    let is_final = file.metadata().ok()?.nlink() == 1 && has_writer(&file) != Some(true);
    is_final.then(|| read_whole(&file))?
}

/// The settings that could run something and come or go, as lines of a diff. `None` if the new
/// content cannot be understood.
pub(super) fn changed_settings(
    root: &Path,
    path: &Path,
    old: &[u8],
    new: &[u8],
) -> Option<Vec<String>> {
    let old = potent_settings(root, path, old).unwrap_or_default();
    let new = potent_settings(root, path, new)?;
    let changes = [marked('-', &old, &new), marked('+', &new, &old)].concat();
    // Of two values the last one counts, so a new order is a change too.
    let is_reordered = changes.is_empty() && old != new;
    Some(if is_reordered { marked('+', &new, &[]) } else { changes })
}

/// The settings that could run something, each as a line.
pub(super) fn potent_settings(root: &Path, path: &Path, bytes: &[u8]) -> Option<Vec<String>> {
    let is_potent = |setting: &Setting| match (setting.key.as_str(), &setting.value) {
        ("core.worktree", Some(top)) => !is_ordinary(root, &resolve(&path.with_file_name(top))),
        _ => !runs_nothing(setting),
    };
    let show = |Setting { key, value }| {
        format!("{} = {:?}", key.escape_debug(), value.as_deref().unwrap_or("true"))
    };
    Some(parse(bytes)?.into_iter().filter(is_potent).map(show).collect())
}

/// The new `exec` lines of a to-do list. No other instruction starts with `x` or `ex`.
pub(super) fn added_commands(old: &[u8], new: &[u8]) -> Vec<String> {
    let commands = |list: &[u8]| -> Vec<String> {
        let list = String::from_utf8_lossy(list);
        let is_command = |line: &&str| line.starts_with('x') || line.starts_with("ex");
        let lines = list.lines().map(str::trim).filter(is_command);
        lines.map(|line| line.replace(char::is_control, "\u{fffd}")).collect()
    };
    let mut added = marked('+', &commands(new), &commands(old));
    added.dedup();
    added
}

fn marked(sign: char, lines: &[String], except: &[String]) -> Vec<String> {
    let except: HashSet<_> = except.iter().collect();
    let rest = lines.iter().filter(|line| !except.contains(line));
    rest.map(|line| format!("{sign} {line}")).collect()
}

/// Whether it is a folder of the project that is neither git's own nor protected.
fn is_ordinary(root: &Path, folder: &Path) -> bool {
    let Ok(relative) = folder.strip_prefix(root) else { return false };
    let folded = fold(relative);
    let parts: Vec<_> = folded.split('/').collect();
    let is_special = |part: &&str| *part == ".git" || names::leads_in(part);
    !parts.iter().any(is_special) && names::find(&parts).is_none()
}
