//! A kill is played by running the first actions of a transaction and no more.

use std::collections::{HashMap, HashSet};

use super::*;
use crate::history::check::{Author, Check};
use crate::history::contents::Contents;
use crate::history::current::current_version;
use crate::history::journal::Pending;
use crate::history::objects::{ObjectId, object_id};
use crate::history::rollback::Interrupted;
use crate::history::schedule::Action;
use crate::history::transaction::Transaction;
use crate::history::writer::Writer;

pub const NEW: &[u8] = &[b'n'; 10_000];

/// A journalled change with every kind of step, of which nothing is written yet.
pub struct Paused {
    store: Store,
    memory: HashMap<ObjectId, bytes::Bytes>,
    pending: Pending,
}

impl Paused {
    pub fn project() -> Project {
        let project = Project::with(&[
            ("edited", "1"),
            ("linked", &"o".repeat(20_000)),
            ("old/deleted", "3"),
            ("was-file", "4"),
            ("was-folder/deep/inner", "5"),
            ("script", "6"),
        ]);
        fs::hard_link(project.path("linked"), project.path("twin")).unwrap();
        project
    }

    pub fn begin(project: &Project) -> Self {
        let step = |name: &str, after| {
            let place = ConfinedPath { base: project.root.clone(), path: project.path(name) };
            let before = current_version(&place).unwrap();
            Step::new(place, before, after)
        };
        let new = Some(Version { mode: 0o100640, id: object_id(NEW) });
        let written = ["edited", "linked", "added", "new/deep/added", "was-file/deep/inner"];
        let removed =
            ["old/deleted", "old", "was-file", "was-folder/deep/inner", "was-folder/deep"];
        let mut steps = written.map(|name| step(name, new)).to_vec();
        steps.extend(removed.map(|name| step(name, None)));
        steps.push(step("was-folder", None));
        steps.push(Step { before: None, ..step("was-folder", new) });
        steps.push(step("script", Some(Version { mode: 0o100755, id: object_id(b"6") })));

        let store = project.store.clone();
        let memory = HashMap::from([(object_id(NEW), NEW.into())]);
        let contents = Contents::hold(&store).unwrap().with_memory(&memory);
        let check =
            Check { author: Author::Tool, contents: &contents, opened: &Default::default() };
        let mut transaction = Transaction {
            drafts: &Default::default(),
            job: &project.job("turn"),
            undoes: &[],
            steps: check.run(steps).unwrap(),
            detached: HashSet::new(),
            contents: &contents,
        };
        let pending = transaction.begin(&project.workspace).unwrap();
        drop(contents);
        Self { store, memory, pending }
    }

    /// Asks `goes_on` before each action, with its number. Returns whether all were performed.
    pub fn run_with(&self, goes_on: impl Fn(Action, usize) -> bool) -> Result<bool, CommitError> {
        let contents = Contents::hold(&self.store)?.with_memory(&self.memory);
        let mut writer = Writer::new(&self.pending.steps, self.pending.time, &contents);
        for (number, (action, position)) in writer.actions().into_iter().enumerate() {
            if !goes_on(action, number) {
                return Ok(false);
            }
            writer.perform(action, position)?;
        }
        Ok(true)
    }

    pub fn roll_back(&self) {
        Interrupted::survey(&self.store, &self.pending).unwrap().roll_back().unwrap();
    }

    pub fn staged_path(&self, name: &str) -> PathBuf {
        let steps = &self.pending.steps;
        let position = steps.iter().position(|step| step.place.path.ends_with(name)).unwrap();
        let contents = Contents::hold(&self.store).unwrap();
        let path = Writer::new(steps, self.pending.time, &contents).staged(position).place.path;
        // As the user's own file, it has none of the marks of a staged one.
        let _ = fs::remove_file(&path);
        path
    }
}

fn killed_before(wanted: Action) -> (Project, Tree) {
    let project = Paused::project();
    let before = project.tree();
    Paused::begin(&project).run_with(|action, _| action != wanted).unwrap();
    (project, before)
}

fn relative_tree(project: &Project) -> Vec<(PathBuf, (u32, Vec<u8>))> {
    let shorten = |path: PathBuf| path.strip_prefix(&project.root).unwrap().to_owned();
    project.tree().into_iter().map(|(path, file)| (shorten(path), file)).collect()
}

#[test]
fn a_kill_after_any_action_leaves_all_or_none() {
    let whole = Paused::project();
    Paused::begin(&whole).run_with(|_, _| true).unwrap();
    assert_eq!(whole.text("was-folder"), whole.text("was-file/deep/inner"));
    let mut kept = Vec::new();
    for count in 0.. {
        let project = Paused::project();
        let before = project.tree();
        let is_complete = Paused::begin(&project).run_with(|_, number| number < count).unwrap();
        recover(&project.store, project.instance.id()).unwrap();
        assert_eq!(project.count("changes WHERE state = 'pending'"), 0, "after {count} actions");
        kept.push(project.count("changes"));
        match project.count("changes") {
            0 => assert_eq!(project.tree(), before, "after {count} actions"),
            _ => {
                assert_eq!(relative_tree(&project), relative_tree(&whole), "after {count} actions")
            }
        }
        if is_complete {
            break;
        }
    }
    assert!(kept.is_sorted() && kept.contains(&0) && kept.contains(&1), "{kept:?}");
}

#[test]
fn a_torn_overwrite_is_put_back() {
    for written in [4096, NEW.len()] {
        let (project, before) = killed_before(Action::Overwrite);
        project.put("linked", [&NEW[..written], &vec![b'o'; 20_000 - written]].concat());
        recover(&project.store, project.instance.id()).unwrap();
        assert_eq!(project.tree(), before);
    }
}

#[test]
fn recovery_keeps_a_later_change_and_leaves_other_instances_alone() {
    let (project, mut expected) = killed_before(Action::Delete);
    recover(&project.store, "another").unwrap();
    assert_eq!(project.count("changes WHERE state = 'pending'"), 1);
    project.put("edited", "theirs");
    expected.insert(project.path("edited"), (0o100640, b"theirs".to_vec()));
    // The model sends the same content again, through a server that is still running.
    project.commit(vec![project.write("added", NEW)]);
    expected.insert(project.path("added"), (0o100640, NEW.to_vec()));
    recover(&project.store, project.instance.id()).unwrap();
    assert_eq!(project.tree(), expected);
}

#[test]
fn opening_the_history_recovers_for_the_dead_only() {
    let (project, before) = killed_before(Action::Delete);
    project.history();
    assert_ne!(project.tree(), before);
    drop(project.instance);
    History::open(&project.store, &project.root).unwrap();
    assert_eq!(tree_of(&project.root), before);
}

#[test]
fn a_project_that_is_away_is_settled_when_it_is_back() {
    for leaves_mount_point in [false, true] {
        let (project, before) = killed_before(Action::Delete);
        let away = project.outside.join("away");
        fs::rename(&project.root, &away).unwrap();
        if leaves_mount_point {
            fs::create_dir(&project.root).unwrap();
        }
        recover(&project.store, project.instance.id()).unwrap();
        fs::rename(&away, &project.root).unwrap();
        drop(project.instance);
        recover_abandoned(&project.store).unwrap();
        assert_eq!(tree_of(&project.root), before);
    }
}
