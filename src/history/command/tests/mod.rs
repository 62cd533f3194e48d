//! Tests on real folders. Like the gate, `Command` tells the record, then makes the call.

mod caches;
mod limits;
mod model;
mod settling;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::{Changed, CommandRecord, await_stored};
use crate::history::journal;
use crate::history::objects::VersionStore;
use crate::history::project::{JobRef, Workspace};
use crate::history::step::{Step, Version};
use crate::linux::FileCall;
use crate::store::{Instance, Store};

/// Every path beneath a folder, with its mode and content.
type Tree = BTreeMap<PathBuf, (u32, Vec<u8>)>;

struct Project {
    workspace: Workspace,
    store: Store,
    root: PathBuf,
    jobs: Cell<u32>,
    _instance: Instance,
    _folder: tempfile::TempDir,
}

struct Command<'a> {
    project: &'a Project,
    record: CommandRecord,
}

impl Project {
    fn with(files: &[(&str, &str)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap().join("project");
        fs::create_dir(&root).unwrap();
        let store = Store::open(&folder.path().join("state")).unwrap();
        let instance = Instance::register(&store).unwrap();
        let workspace = Workspace::open(&store, instance.id(), &root).unwrap();
        let jobs = Cell::new(0);
        let project = Self { workspace, store, root, jobs, _instance: instance, _folder: folder };
        files.iter().for_each(|(name, text)| project.put(name, text));
        project
    }

    /// `../name` is beside the project.
    fn path(&self, name: &str) -> PathBuf {
        match name.strip_prefix("../") {
            Some(outside) => self.root.with_file_name(outside),
            None => self.root.join(name),
        }
    }

    /// Writes as the user would.
    fn put(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
    }

    /// Runs a script that the record is not told of.
    fn shell(&self, script: &str) {
        let mut shell = std::process::Command::new("sh");
        shell.args(["-ec", script]).current_dir(&self.root).env("GIT_CONFIG_GLOBAL", "/dev/null");
        assert!(shell.status().unwrap().success(), "{script}");
    }

    fn command(&self) -> Command<'_> {
        self.jobs.set(self.jobs.get() + 1);
        let job = JobRef {
            job_id: format!("job-{}", self.jobs.get()),
            env_id: "env".into(),
            thread_id: "thread".into(),
            turn_id: "turn".into(),
        };
        let record = CommandRecord::new(&self.workspace, job, vec![self.root.clone()]);
        Command { project: self, record }
    }

    fn run(&self, script: impl FnOnce(&mut Command)) -> Changed {
        let mut command = self.command();
        script(&mut command);
        command.finish()
    }

    fn column<T: rusqlite::types::FromSql>(&self, query: &str) -> Vec<T> {
        await_stored(&self.store, self.workspace.project).unwrap();
        let read = |database: &mut rusqlite::Connection| {
            database.prepare(query)?.query_map([], |row| row.get(0))?.collect()
        };
        self.store.with(read).unwrap()
    }

    /// The steps of each change, oldest first.
    fn rows(&self) -> Vec<Vec<Step>> {
        let read = |id| self.store.with(|database| journal::steps(database, id)).unwrap();
        self.column("SELECT id FROM changes ORDER BY id").into_iter().map(read).collect()
    }

    fn content(&self, version: Version) -> Vec<u8> {
        VersionStore::hold(&self.store).unwrap().read(&version.id).unwrap()
    }

    /// Each change as `name: old > new, ...`.
    fn story(&self) -> Vec<String> {
        let show = |version: Option<Version>| match version {
            None => "-".to_owned(),
            Some(version) if version.is_folder() => "folder".to_owned(),
            Some(version) if version.id == Version::UNKNOWN => "?".to_owned(),
            Some(version) if version.id == Version::UNREAD => {
                format!("{:o}", version.permissions())
            }
            Some(version) => String::from_utf8_lossy(&self.content(version)).into_owned(),
        };
        let tell = |step: &Step| {
            let name = step.place.path.strip_prefix(&self.root).unwrap().display();
            format!("{name}: {} > {}", show(step.before), show(step.after))
        };
        self.rows().iter().map(|row| row.iter().map(tell).collect::<Vec<_>>().join(", ")).collect()
    }

    fn remarks(&self) -> Vec<String> {
        self.column("SELECT text FROM remarks ORDER BY job, text")
    }

    fn files_in_state(&self, folder: &str) -> usize {
        let tree = tree_of(&self.store.dir().join("history").join(folder));
        tree.values().filter(|(mode, _)| mode & libc::S_IFMT == libc::S_IFREG).count()
    }
}

/// As in a shell, a call that fails is passed over.
impl Command<'_> {
    fn tell(&mut self, call: FileCall) {
        self.record.before(&call).unwrap();
    }

    fn write(&mut self, name: &str, bytes: impl AsRef<[u8]>) {
        let path = crate::fs::resolve(&self.project.path(name));
        let exists = path.symlink_metadata().is_ok();
        let named = path.clone();
        self.tell(if exists {
            FileCall::Write { path: named }
        } else {
            FileCall::MakeNode { path: named }
        });
        let _ = fs::write(path, bytes);
    }

    fn mkdir(&mut self, name: &str) {
        let path = self.project.path(name);
        self.tell(FileCall::MakeFolder { path: path.clone() });
        let _ = fs::create_dir(path);
    }

    fn remove(&mut self, name: &str) {
        let path = self.project.path(name);
        self.tell(FileCall::Remove { path: path.clone() });
        let _ = fs::remove_file(&path).or_else(|_| fs::remove_dir(&path));
    }

    fn rename(&mut self, from: &str, to: &str) {
        let (from, to) = (self.project.path(from), self.project.path(to));
        self.tell(FileCall::Rename { from: from.clone(), to: to.clone(), exchange: false });
        let _ = fs::rename(from, to);
    }

    fn link(&mut self, from: &str, to: &str) {
        let (from, to) = (self.project.path(from), self.project.path(to));
        self.tell(FileCall::Link { from: Some(from.clone()), to: to.clone() });
        let _ = fs::hard_link(from, to);
    }

    fn chmod(&mut self, name: &str, mode: u32) {
        let path = crate::fs::resolve(&self.project.path(name));
        self.tell(FileCall::Chmod { path: path.clone(), mode, is_lone_file: false });
        let _ = fs::set_permissions(path, fs::Permissions::from_mode(mode));
    }

    fn settle(&mut self) {
        self.record.set_aside(&|_| false);
        super::await_stored(&self.project.store, self.project.workspace.project).unwrap();
    }

    fn finish(self) -> Changed {
        let finished = self.record.finish();
        let changed = finished.changed().clone();
        finished.store().unwrap();
        changed
    }
}

fn tree_of(folder: &Path) -> Tree {
    let mut tree = Tree::new();
    for entry in folder.read_dir().into_iter().flatten().map(Result::unwrap) {
        let metadata = entry.metadata().unwrap();
        let mut content = Vec::new();
        if metadata.is_dir() {
            tree.extend(tree_of(&entry.path()));
        } else if metadata.is_symlink() {
            content = entry.path().read_link().unwrap().into_os_string().into_vec();
        } else {
            content = fs::read(entry.path()).unwrap();
        }
        tree.insert(entry.path(), (metadata.mode(), content));
    }
    tree
}

#[test]
fn a_command_that_touches_nothing_in_the_project_touches_no_disk() {
    let project = Project::with(&[]);
    assert_eq!(project.run(|command| command.write("../scratch", "text")), Changed::default());
    assert!(!project.store.dir().join("history").exists());
}

#[test]
fn only_real_changes_are_named_and_recorded() {
    let project = Project::with(&[("same", "1"), ("edited", "1"), ("moved", "2"), ("run", "3")]);
    project.shell("chmod 644 run");
    let changed = project.run(|command| {
        command.write("same", "1");
        command.write("temporary", "4");
        command.rename("temporary", "edited");
        command.rename("moved", "é\n%41");
        command.chmod("run", 0o755);
    });
    assert_eq!(changed.names, ["edited", "moved", "run", "é\n%41"].map(PathBuf::from));
    assert_eq!(project.story(), ["edited: 1 > 4, moved: 2 > -, run: 644 > 755, é\n%41: - > 2"]);
    assert_eq!(project.rows()[0][3].moved_from, Some(project.path("moved")));
    assert_eq!(project.files_in_state("commands"), 0);
}

#[test]
fn a_kept_version_does_not_change_through_a_failed_removal_or_an_open_file() {
    let project = Project::with(&[("failed", "1"), ("open", "2")]);
    let mut open = fs::OpenOptions::new().append(true).open(project.path("open")).unwrap();
    project.run(|command| {
        command.tell(FileCall::Remove { path: project.path("failed") });
        command.write("failed", "3");
        assert_eq!(project.path("failed").metadata().unwrap().nlink(), 1);
        command.remove("open");
        std::io::Write::write_all(&mut open, b"more").unwrap();
    });
    assert_eq!(project.story(), ["failed: 1 > 3, open: 2 > -"]);
}

#[test]
fn a_link_in_place_of_a_folder_is_not_followed() {
    let project = Project::with(&[("../outside/secret", "canary")]);
    project.run(|command| {
        command.tell(FileCall::Write { path: project.path("sub/secret") });
        project.shell("ln -s ../outside sub; ln -s ../outside other");
        command.tell(FileCall::Remove { path: project.path("other/secret") });
    });
    assert_eq!((project.rows().len(), project.files_in_state("")), (0, 0));
}

#[test]
fn new_git_objects_and_a_refreshed_index_are_no_change() {
    let project = Project::with(&[("file", "1")]);
    project
        .shell("git init -q; git add file; mkdir .git/objects/zz; printf 2 > .git/objects/zz/old");
    project.shell("cp .git/index ../index; touch -d 2001-01-01 file");
    project.shell("GIT_INDEX_FILE=../index git status > /dev/null; ! cmp -s ../index .git/index");
    let changed = project.run(|command| {
        command.write(".git/index.lock", fs::read(project.path("../index")).unwrap());
        command.rename(".git/index.lock", ".git/index");
        command.mkdir(".git/objects/yy");
        command.write(".git/objects/yy/draft", "3");
        command.settle();
        command.link(".git/objects/yy/draft", ".git/objects/yy/new");
        command.remove(".git/objects/yy/draft");
        command.remove(".git/objects/zz/old");
        command.write(".git/refs/heads/topic", "4");
    });
    assert_eq!(changed.names, [Path::new(".git")]);
    assert_eq!(project.story(), [".git/objects/zz/old: 2 > -, .git/refs/heads/topic: - > 4"]);
}
