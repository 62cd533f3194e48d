//! Tests on real folders, and the fixture that they share.

mod commit;
mod crash;
mod diff;
mod record;
mod shell;
mod staging;
mod undo;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::*;
use crate::fs::ConfinedPath;
use crate::history::step::{Step, Version};
use crate::store::{Instance, Store};

/// Every path beneath a folder, with its mode and content.
type Tree = BTreeMap<PathBuf, (u32, Vec<u8>)>;

struct Project {
    workspace: Workspace,
    instance: Instance,
    store: Store,
    root: PathBuf,
    /// Holds the root and the state directory.
    outside: PathBuf,
    jobs: Cell<u32>,
    _folder: tempfile::TempDir,
}

impl Project {
    fn with(files: &[(&str, &str)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let outside = folder.path().canonicalize().unwrap();
        let root = outside.join("project");
        fs::create_dir(&root).unwrap();
        let store = Store::open(&outside.join("state")).unwrap();
        let instance = Instance::register(&store).unwrap();
        let workspace = Workspace::open(&store, instance.id(), &root).unwrap();
        let project =
            Self { workspace, instance, store, root, outside, jobs: Cell::new(0), _folder: folder };
        files.iter().for_each(|(name, text)| project.put(name, text));
        project
    }

    fn path(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    /// Writes as an editor or a command would, with no history.
    fn put(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
    }

    fn chmod(&self, name: &str, mode: u32) {
        fs::set_permissions(self.path(name), fs::Permissions::from_mode(mode)).unwrap();
    }

    fn text(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn tree(&self) -> Tree {
        tree_of(&self.root)
    }

    fn delete(&self, name: &str) -> FileChange {
        let base = content_of(&self.path(name)).map(|bytes| content_id(&bytes));
        FileChange { path: self.path(name), base, ..FileChange::default() }
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> FileChange {
        FileChange { bytes: Some(bytes.as_ref().to_vec().into()), ..self.delete(name) }
    }

    fn rename(&self, from: &str, to: &str, text: &str) -> Vec<FileChange> {
        vec![
            FileChange { moved_from: Some(self.path(from)), ..self.write(to, text) },
            self.delete(from),
        ]
    }

    fn job(&self, turn: &str) -> JobRef {
        self.jobs.set(self.jobs.get() + 1);
        JobRef {
            job_id: format!("job-{:04}", self.jobs.get()),
            env_id: "env".into(),
            thread_id: "thread".into(),
            turn_id: turn.into(),
        }
    }

    fn commit_prepared(&self, change: &Change, turn: &str) -> Result<JobRef, CommitError> {
        let (lock, job) = (self.workspace.try_lock(&change.paths())?.unwrap(), self.job(turn));
        self.workspace.commit(change, &lock, &job).map(|()| job)
    }

    fn commit_in(&self, turn: &str, files: Vec<FileChange>) -> Result<JobRef, CommitError> {
        self.commit_prepared(&self.workspace.prepare(files, &[])?, turn)
    }

    fn commit(&self, files: Vec<FileChange>) -> JobRef {
        self.commit_in("turn", files).unwrap()
    }

    fn history(&self) -> History {
        History::open(&self.store, &self.root).unwrap()
    }

    fn undo(&self, job_id: Option<&str>, scope: Span) -> anyhow::Result<String> {
        Ok(self.history().undo(job_id, scope, Run::Apply)?.job_id.unwrap())
    }

    fn count(&self, table: &str) -> u32 {
        let query = format!("SELECT count(*) FROM {table}");
        self.store.with(|database| database.query_row(&query, [], |row| row.get(0))).unwrap()
    }
}

fn content_of(path: &Path) -> Option<Vec<u8>> {
    let target = path.read_link().ok().map(|target| target.into_os_string().into_vec());
    target.or_else(|| path.is_file().then(|| fs::read(path).unwrap()))
}

fn tree_of(folder: &Path) -> Tree {
    let mut tree = Tree::new();
    for entry in folder.read_dir().unwrap().map(Result::unwrap) {
        let metadata = entry.metadata().unwrap();
        if metadata.is_dir() {
            tree.extend(tree_of(&entry.path()));
        }
        tree.insert(entry.path(), (metadata.mode(), content_of(&entry.path()).unwrap_or_default()));
    }
    tree
}

#[test]
fn handles_can_be_shared_between_os_threads() {
    let project = Project::with(&[]);
    let change = project.workspace.prepare(vec![project.write("file", "text")], &[]).unwrap();
    let (lock, job) =
        (project.workspace.try_lock(&change.paths()).unwrap().unwrap(), project.job("turn"));
    let (workspace, history) = (&project.workspace, project.history());
    std::thread::scope(|scope| {
        scope.spawn(|| {
            workspace.commit(&change, &lock, &job).unwrap();
            assert_eq!(history.show_job(&job.job_id).unwrap().1.files[0].additions, 1);
        });
    });
}

#[track_caller]
fn assert_fails<T>(result: Result<T, impl std::fmt::Display>, expected: &str) {
    let message = result.err().map(|error| format!("{error:#}")).unwrap_or_default();
    assert!(message.contains(expected), "expected `{expected}` in `{message}`");
}
