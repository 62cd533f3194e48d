//! Says in one line what has happened in a git directory.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::step::{Step, Version};

const MAX_NAMED: usize = 6;
const SHORT_ID: usize = 7;

/// From the name of a ref to its commit, or to the ref that it names.
type Refs = BTreeMap<String, String>;

/// Each step comes with its path inside the directory. `read` gives the text of a version.
/// `None` if nothing of note has changed.
pub(super) fn git_remark(
    steps: &[(&Path, &Step)],
    read: &dyn Fn(&Step, Version) -> String,
) -> Option<String> {
    match steps.iter().find(|(inner, _)| inner.as_os_str().is_empty()) {
        Some((_, step)) if step.after.is_none() => return Some("the repository is removed".into()),
        Some((_, step)) if step.before.is_none() => return Some("the repository is added".into()),
        _ => {}
    }
    let old = refs(steps, |step| Some(read(step, step.before?)));
    let new = refs(steps, |step| Some(read(step, step.after?)));
    let mut parts = Vec::new();
    for name in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
        let short = short_name(name);
        match (old.get(name), new.get(name)) {
            (Some(old), Some(new)) if old == new => {}
            (Some(old), Some(new)) => parts.push(format!("{short} {old} -> {new}")),
            (None, Some(new)) => parts.push(format!("{short} -> {new}")),
            _ => parts.push(format!("{short} is removed")),
        }
    }
    for (inner, step) in steps {
        let is_of_note = ["index", "config"].iter().any(|name| inner.ends_with(name))
            || ["hooks", "info"].iter().any(|folder| inner.starts_with(folder));
        if is_of_note && !step.is_folder() {
            parts.push(format!("{} is changed", inner.display()));
        }
    }
    (!parts.is_empty()).then(|| brief_list(parts))
}

/// The first few, and how many more there are.
pub(super) fn brief_list(parts: Vec<String>) -> String {
    let named = parts[..parts.len().min(MAX_NAMED)].join(", ");
    match parts.len().saturating_sub(MAX_NAMED) {
        0 => named,
        rest => format!("{named} and {rest} more"),
    }
}

/// The refs in the changed files, on one side. A ref's own file comes before `packed-refs`.
fn refs(steps: &[(&Path, &Step)], text: impl Fn(&Step) -> Option<String>) -> Refs {
    let mut packed = Refs::new();
    let mut loose = Refs::new();
    for (inner, step) in steps {
        if step.is_folder() || step.before.map(|old| old.id) == step.after.map(|new| new.id) {
            continue;
        }
        let is_head = inner.ends_with("HEAD") && !inner.iter().any(|part| part == "logs");
        if *inner == Path::new("packed-refs") {
            let lines = text(step).unwrap_or_default();
            let pairs = lines.lines().filter_map(|line| line.split_once(' '));
            let pairs = pairs.filter(|(id, _)| *id != "#");
            packed.extend(pairs.map(|(id, name)| (name.to_owned(), short_target(id))));
        } else if (is_head || inner.starts_with("refs"))
            && let Some(target) = text(step)
        {
            loose.insert(inner.display().to_string(), short_target(target.trim()));
        }
    }
    packed.extend(loose);
    packed
}

fn short_target(target: &str) -> String {
    match target.strip_prefix("ref: ") {
        Some(name) => short_name(name).to_owned(),
        None => target.chars().take(SHORT_ID).collect(),
    }
}

fn short_name(name: &str) -> &str {
    let prefixes = ["refs/heads/", "refs/remotes/", "refs/"];
    prefixes.iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name)
}
