//! Makes the guarded paths match the baseline again.
//!
//! This runs unconfined while commands may still be running, so every change goes through an open
//! parent folder that was reached without a symlink.

use std::collections::BTreeSet;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use super::git_config;
use super::quarantine::Quarantine;
use super::snapshot::{Content, Layout, Snapshot};
use crate::linux::Anchor;

const MOST_NAMED: usize = 6;

pub struct Restorer<'a> {
    layout: &'a Layout,
    quarantine: Quarantine<'a>,
    /// False when a change to a git config is likely to be the user's.
    strict: bool,
    restored: Vec<PathBuf>,
    failures: Vec<(PathBuf, io::Error)>,
}

impl<'a> Restorer<'a> {
    pub fn new(layout: &'a Layout, quarantine: &'a Path, strict: bool) -> Self {
        Self {
            layout,
            quarantine: Quarantine::new(quarantine),
            strict,
            restored: Vec::new(),
            failures: Vec::new(),
        }
    }

    /// Moves `.git` back if it was moved away. Returns whether it was.
    pub fn return_git_directory(&mut self, baseline: &Snapshot) -> bool {
        let home = self.layout.root.join(".git");
        let location = baseline.git_directory.as_ref().and_then(Anchor::location);
        // If the root is gone too, the user has moved the whole project.
        let Some(moved) =
            location.filter(|location| *location != home && self.layout.root.is_dir())
        else {
            return false;
        };
        let outcome = beneath_parent(&home, |target| {
            self.quarantine.take(target, &home)?;
            beneath_parent(&moved, |source| fs::rename(source, target))
        });
        self.record(&home, outcome);
        true
    }

    /// Changes that may stay are written to `baseline`.
    pub fn put_back(&mut self, baseline: &mut Snapshot, current: &Snapshot) {
        if !self.layout.root.is_dir() {
            return;
        }
        let paths: BTreeSet<_> =
            baseline.entries.keys().chain(current.entries.keys()).cloned().collect();
        let mut new_repositories = BTreeSet::new();
        let (mut replaced, mut forgotten) = (None::<&Path>, None::<&Path>);
        for path in &paths {
            let is_beneath =
                |folder: Option<&Path>| folder.is_some_and(|folder| path.starts_with(folder));
            let found = current.entries.get(path).filter(|_| !is_beneath(replaced));
            let wanted = baseline.content(path).cloned();
            let wanted = match (wanted, found.map(|found| &found.content)) {
                (wanted, found) if wanted.as_ref() == found => continue,
                (_, None) if is_beneath(forgotten) => None,
                // `git init`, or a new submodule or worktree.
                (None, Some(Content::GitDirectory)) => {
                    new_repositories.insert(path.as_path());
                    Some(Content::GitDirectory)
                }
                // A submodule or worktree was removed, and nothing of it is left to run.
                (Some(Content::GitDirectory), None) if *path != self.layout.root.join(".git") => {
                    forgotten = Some(path);
                    None
                }
                (None, Some(found)) => self.harmless_part(path, found, &new_repositories),
                (Some(wanted), Some(found))
                    if !self.strict && self.runs_the_same(path, &wanted, found) =>
                {
                    Some(found.clone())
                }
                (wanted, _) => wanted,
            };
            if let Some(template) = found.or(baseline.entries.get(path)) {
                baseline.set(path, wanted.clone().map(|content| template.holding(content)));
            }
            let found = found.map(|found| &found.content);
            if wanted.as_ref() == found {
                continue;
            }
            let outcome = beneath_parent(path, |target| match (&wanted, found) {
                (Some(Content::Folder { mode }), Some(Content::Folder { .. })) => {
                    fs::set_permissions(Anchor::open(path)?.path(), Permissions::from_mode(*mode))
                }
                (Some(Content::Opaque(_)), _) => {
                    baseline.set(path, None);
                    self.quarantine.take(target, path)?;
                    Err(io::Error::other("no copy was kept of so large a file"))
                }
                _ => {
                    replaced = replaced.filter(|folder| path.starts_with(folder)).or(Some(path));
                    self.quarantine.take(target, path)?;
                    wanted.as_ref().map_or(Ok(()), |content| create(target, content))
                }
            });
            self.record(path, outcome);
        }
    }

    pub fn report(self) -> Option<String> {
        let name = |path: &Path| {
            path.strip_prefix(&self.layout.root)
                .unwrap_or(path)
                .to_string_lossy()
                .escape_debug()
                .to_string()
        };
        let mut sentences = Vec::new();
        if !self.restored.is_empty() {
            let mut names: Vec<_> =
                self.restored.iter().take(MOST_NAMED).map(|path| name(path)).collect();
            names.extend(
                (self.restored.len() > MOST_NAMED)
                    .then(|| format!("{} more", self.restored.len() - MOST_NAMED)),
            );
            sentences
                .push(format!("Put back {}: only file tools may change these.", names.join(", ")));
        }
        let failures = self.failures.iter().take(MOST_NAMED);
        sentences.extend(failures.map(|(path, error)| {
            format!("Could not put back {} ({error}): check it.", name(path))
        }));
        sentences.extend(
            self.quarantine.finish().map(|batch| format!("Displaced to {}.", batch.display())),
        );
        (!sentences.is_empty()).then(|| sentences.join(" "))
    }

    /// What may stay of a path that the baseline does not have: only what git itself makes for a
    /// new repository.
    fn harmless_part(
        &self,
        path: &Path,
        found: &Content,
        new_repositories: &BTreeSet<&Path>,
    ) -> Option<Content> {
        let repository = path.ancestors().find(|folder| new_repositories.contains(folder))?;
        match (path.strip_prefix(repository).ok()?.to_str()?, found) {
            ("hooks", Content::Folder { .. }) => Some(found.clone()),
            (name, Content::File { .. })
                if name.starts_with("hooks/") && name.ends_with(".sample") =>
            {
                Some(found.clone())
            }
            ("commondir", Content::File { bytes, .. }) => (bytes.trim_ascii() == b"../.."
                && repository.parent()?.ends_with("worktrees"))
            .then(|| found.clone()),
            ("config", Content::File { mode, bytes }) => {
                let settings = git_config::Settings::parse(bytes, repository, &self.layout.root)?;
                let bytes = if settings.risky.is_empty() {
                    bytes.clone()
                } else {
                    settings.harmless.as_bytes().into()
                };
                Some(Content::File { mode: *mode, bytes })
            }
            _ => None,
        }
    }

    fn runs_the_same(&self, path: &Path, wanted: &Content, found: &Content) -> bool {
        let risky = |content: &Content| match content {
            Content::File { bytes, .. } => {
                Some(git_config::Settings::parse(bytes, path.parent()?, &self.layout.root)?.risky)
            }
            _ => None,
        };
        let is_git_config =
            path.ends_with("config") && !path.starts_with(self.layout.root.join(".opencode"));
        is_git_config && risky(wanted).is_some_and(|before| Some(before) == risky(found))
    }

    fn record(&mut self, path: &Path, outcome: io::Result<()>) {
        match outcome {
            Ok(()) if self.restored.last().is_some_and(|folder| path.starts_with(folder)) => {}
            Ok(()) => self.restored.push(path.to_owned()),
            Err(error) => self.failures.push((path.to_owned(), error)),
        }
    }
}

/// Runs `action` on a stable name for `path`, making its folder writable meanwhile if a command has
/// locked it.
fn beneath_parent(path: &Path, action: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    let anchor = Anchor::open(folder)?;
    let before = anchor.path().metadata()?.permissions();
    let locked = before.mode() & 0o700 != 0o700;
    if locked {
        fs::set_permissions(anchor.path(), Permissions::from_mode(before.mode() | 0o700))?;
    }
    let outcome = action(&anchor.path().join(name));
    if locked {
        fs::set_permissions(anchor.path(), before)?;
    }
    outcome
}

fn create(target: &Path, content: &Content) -> io::Result<()> {
    match content {
        Content::File { mode, bytes } => {
            let mut file = File::options().write(true).create_new(true).mode(0o600).open(target)?;
            file.write_all(bytes)?;
            file.set_permissions(Permissions::from_mode(*mode))
        }
        Content::Link(destination) => symlink(destination, target),
        Content::Folder { mode } => {
            fs::create_dir(target)?;
            let folder = File::options()
                .read(true)
                .custom_flags(libc::O_NOFOLLOW | libc::O_DIRECTORY)
                .open(target)?;
            folder.set_permissions(Permissions::from_mode(*mode))
        }
        Content::GitDirectory | Content::Opaque(_) => fs::create_dir(target),
    }
}
