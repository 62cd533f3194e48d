//! Keeps commands from changing the files that git and OpenCode later run unconfined.
//!
//! A worker's mount namespace makes them read-only. The shield covers the rest: no namespaces, a
//! path that did not exist when the worker started, or a mount that the user's own git detached by
//! replacing the file.

mod git_config;
mod quarantine;
mod restore;
mod seal;
mod snapshot;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use anyhow::Result;
use seal::Seals;
use snapshot::{Layout, Snapshot};

use super::Confinement;

pub(super) use seal::Mounts;

/// How long after `accept` an announced change may take to arrive.
const ANNOUNCEMENT: Duration = Duration::from_secs(5);

/// One for each root, shared by its threads.
#[derive(Debug)]
pub struct Shield {
    layout: Layout,
    quarantine: PathBuf,
    seals: Arc<Seals>,
    state: Mutex<State>,
}

/// Stands for one command. It counts as running until its first `after_command`, or until it is
/// dropped.
#[derive(Clone, Debug)]
pub struct Mark {
    running: Arc<AtomicBool>,
}

#[derive(Debug, Default)]
struct State {
    baseline: Snapshot,
    commands: Vec<Weak<AtomicBool>>,
    announced: Vec<(PathBuf, Instant)>,
}

impl Shield {
    pub fn new(project: &Confinement, quarantine: PathBuf) -> Self {
        Self {
            layout: Layout::of(project),
            quarantine,
            seals: Seals::of(&project.root),
            state: Mutex::default(),
        }
    }

    /// Takes what the user changed since the last command as the new baseline.
    ///
    /// While another command runs, a change may be that command's, so the baseline stays. If an
    /// earlier command left processes behind, call `after_command` for it first.
    pub fn before_command(&self) -> Result<Mark> {
        let mut state = self.lock();
        state.commands.retain(|command| {
            command.upgrade().is_some_and(|running| running.load(Ordering::Relaxed))
        });
        if state.commands.is_empty() {
            self.seals.forget_ended_workers();
            if !self.is_current(&state.baseline) {
                let current = self.layout.scan(&state.baseline);
                current.check_bounds()?;
                state.baseline = current;
                state.announced.clear();
            }
        }
        let running = Arc::new(AtomicBool::new(true));
        state.commands.push(Arc::downgrade(&running));
        Ok(Mark { running })
    }

    /// Puts back what differs from the baseline, and says so in one line.
    ///
    /// Call it again only for a command that left processes behind: the user's edits cannot be told
    /// from theirs. Those later calls keep a git config whose changes run nothing, such as the
    /// user's `git push -u`.
    pub fn after_command(&self, mark: &Mark) -> Option<String> {
        let mut state = self.lock();
        let mut strict = mark.running.swap(false, Ordering::Relaxed);
        if self.is_current(&state.baseline) {
            return None;
        }
        let mut current = self.layout.scan(&state.baseline);
        let State { baseline, announced, .. } = &mut *state;
        announced.retain(|(path, since)| {
            since.elapsed() < ANNOUNCEMENT && !baseline.adopt(&current, path)
        });
        for (path, inode) in self.seals.common() {
            if current.inode(&path) == Some(inode) {
                baseline.adopt_tree(&current, &path);
            } else if path.ends_with("config") && baseline.inode(&path) == Some(inode) {
                // Only the user's own git can have replaced it, though a command may have added to
                // it since.
                strict = false;
            }
        }
        let mut restorer = restore::Restorer::new(&self.layout, &self.quarantine, strict);
        if restorer.return_git_directory(baseline) {
            current = self.layout.scan(baseline);
        }
        restorer.put_back(baseline, &current);
        // Not a new scan: that would take in whatever a running command has changed meanwhile.
        baseline.refresh(self.layout.scan(&current));
        restorer.report()
    }

    /// A file tool has changed these paths, or is about to, with approval.
    pub fn accept(&self, paths: &[PathBuf]) {
        let paths = paths.iter().map(|path| self.layout.root.join(path));
        let guarded: Vec<_> = paths.filter(|path| self.layout.may_hold(path)).collect();
        if guarded.is_empty() {
            return;
        }
        let mut state = self.lock();
        let current = self.layout.scan(&state.baseline);
        for path in guarded {
            state
                .announced
                .retain(|(other, since)| *other != path && since.elapsed() < ANNOUNCEMENT);
            if !state.baseline.adopt(&current, &path) {
                state.announced.push((path, Instant::now()));
            }
        }
    }

    fn is_current(&self, baseline: &Snapshot) -> bool {
        let folder = self.layout.root.join(".opencode");
        let is_sealed = || {
            baseline
                .inode(&folder)
                .is_some_and(|inode| self.seals.common().get(&folder) == Some(&inode))
        };
        baseline.is_current()
            && (baseline.packages.is_empty() || is_sealed() || baseline.are_packages_current())
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
