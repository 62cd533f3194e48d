//! Recognises the files that git or OpenCode would run or obey, outside any sandbox.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::step::Step;
use crate::fs::{git_directory, resolve};

const NAMES: [&str; 4] = [".git", ".opencode", "opencode.json", "opencode.jsonc"];

/// Bounds the search for links, which runs on every change.
const MAX_ENTRIES: usize = 256;

pub(super) fn is_protected(root: &Path, steps: &[Step]) -> bool {
    let aliases = aliases(root);
    let changed: HashSet<_> = steps.iter().flat_map(|step| step.place.path.ancestors()).collect();
    // Git knows its directory by what is in it, whatever it is called.
    let is_git_directory = |folder: &Path| {
        let has =
            |name| changed.contains(folder.join(name).as_path()) || folder.join(name).exists();
        has("HEAD") && (has("commondir") || has("objects") && has("refs"))
    };
    changed.iter().any(|path| {
        NAMES
            .iter()
            .any(|name| path.file_name().is_some_and(|actual| actual.eq_ignore_ascii_case(name)))
            || aliases.iter().any(|alias| alias.as_os_str().eq_ignore_ascii_case(path))
            || is_git_directory(path)
    })
}

/// Where the root's protected names lead, when they are or hold symbolic links, or a `.git` file points elsewhere.
fn aliases(root: &Path) -> Vec<PathBuf> {
    let mut links: Vec<_> =
        NAMES.iter().chain(&[".git/config", ".git/hooks"]).map(|name| root.join(name)).collect();
    links.retain(|path| path.is_symlink());
    links.push(git_directory(root));
    let mut folders = vec![root.join(".opencode"), root.join(".git/hooks")];
    while let Some(folder) = folders.pop() {
        let top = folder.ends_with(".opencode");
        for entry in folder.read_dir().into_iter().flatten().flatten().take(MAX_ENTRIES) {
            match entry.file_type() {
                Ok(kind) if kind.is_symlink() => links.push(entry.path()),
                Ok(kind)
                    if kind.is_dir()
                        && top
                        && !NAMES.iter().any(|name| entry.file_name() == *name) =>
                {
                    folders.push(entry.path());
                }
                _ => {}
            }
        }
    }
    links.iter().map(|link| resolve(link)).collect()
}
