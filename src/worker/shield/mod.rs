//! Keeps commands from changing the files that git and OpenCode later run unconfined.
//!
//! A worker's mount namespace makes them read-only. The shield covers the rest: no namespaces, a path that did not
//! exist when the worker started, or a mount that the user's own git detached by replacing the file.

mod git_config;
mod quarantine;
mod restore;
mod snapshot;
#[cfg(test)]
mod tests;

use std::{
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex, MutexGuard, PoisonError, Weak,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use anyhow::Result;
use snapshot::{Layout, Snapshot};

use super::Project;

/// How long after `accept` an announced change may take to arrive.
const ANNOUNCEMENT: Duration = Duration::from_secs(5);

/// One for each root, shared by its threads.
#[derive(Debug)]
pub struct Shield {
    layout: Layout,
    quarantine: PathBuf,
    state: Mutex<State>,
}

/// Stands for one command. It counts as running until its first `after_command`, or until it is dropped.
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
    pub fn new(project: &Project, quarantine: PathBuf) -> Self {
        Self { layout: Layout::of(project), quarantine, state: Mutex::default() }
    }

    /// Takes what the user changed since the last command as the new baseline.
    ///
    /// While another command runs, a change may be that command's, so the baseline stays. If an earlier command left
    /// processes behind, call `after_command` for it first.
    pub fn before_command(&self) -> Result<Mark> {
        let mut state = self.lock();
        state.commands.retain(|command| command.upgrade().is_some_and(|running| running.load(Ordering::Relaxed)));
        if state.commands.is_empty() && !state.baseline.is_current() {
            let current = self.layout.scan(&state.baseline);
            current.check_bounds()?;
            state.baseline = current;
            state.announced.clear();
        }
        let running = Arc::new(AtomicBool::new(true));
        state.commands.push(Arc::downgrade(&running));
        Ok(Mark { running })
    }

    /// Puts back what differs from the baseline, and says so in one line.
    ///
    /// Call it again only for a command that left processes behind: the user's edits cannot be told from theirs. Those
    /// later calls keep a git config whose changes run nothing, such as the user's `git push -u`.
    pub fn after_command(&self, mark: &Mark) -> Option<String> {
        let mut state = self.lock();
        let strict = mark.running.swap(false, Ordering::Relaxed);
        if state.baseline.is_current() {
            return None;
        }
        let mut current = self.layout.scan(&state.baseline);
        let State { baseline, announced, .. } = &mut *state;
        announced.retain(|(path, since)| since.elapsed() < ANNOUNCEMENT && !baseline.adopt(&current, path));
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
            state.announced.retain(|(other, since)| *other != path && since.elapsed() < ANNOUNCEMENT);
            if !state.baseline.adopt(&current, &path) {
                state.announced.push((path, Instant::now()));
            }
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The paths that a worker may not rename, and those that it may not change.
pub(super) fn mount_points(project: &Project) -> (Vec<PathBuf>, Vec<PathBuf>) {
    let layout = Layout::of(project);
    let is_plain =
        |path: &Path| path.to_str().is_some() && path.symlink_metadata().is_ok_and(|found| !found.is_symlink());
    let pinned = Some(layout.root.join(".git")).filter(|path| is_plain(path) && path.is_dir());
    (pinned.into_iter().collect(), layout.survey().guarded.into_iter().filter(|path| is_plain(path)).collect())
}
