//! Someone saves a file between the check and the swap.

use super::crash::{NEW, Paused};
use super::*;
use crate::history::schedule::Action;

/// How editors and programs save.
const SAVES: [fn(&Path); 2] = [
    |path| fs::write(path, "theirs").unwrap(),
    |path| {
        fs::write(path.with_extension("new"), "theirs").unwrap();
        fs::rename(path.with_extension("new"), path).unwrap();
    },
];

#[test]
fn a_save_while_files_are_staged_stops_the_change_and_stays() {
    for name in ["edited", "linked", "added", "old/deleted"] {
        for save in SAVES {
            let project = Paused::project();
            let before = project.tree();
            let paused = Paused::begin(&project);
            let outcome = paused.run_with(|action, _| {
                if action == Action::Install && !content_is(&project.path(name), b"theirs") {
                    save(&project.path(name));
                }
                true
            });
            assert!(matches!(outcome, Err(CommitError::Moved(path)) if path.ends_with(name)));
            paused.roll_back();

            assert_eq!(project.text(name), "theirs");
            let others = |mut tree: Tree| {
                tree.retain(|path, _| !path.ends_with(name) && !path.ends_with("twin"));
                tree
            };
            assert_eq!(others(project.tree()), others(before), "{name}");
            assert_eq!(project.count("changes"), 0);
        }
    }
}

#[test]
fn a_save_that_a_kill_caught_in_mid_swap_is_put_back() {
    for name in ["edited", "old/deleted"] {
        let project = Paused::project();
        let paused = Paused::begin(&project);
        paused.run_with(|action, _| matches!(action, Action::MakeFolder | Action::Stage)).unwrap();
        fs::write(paused.staged_path(name), "theirs").unwrap();
        match name {
            "edited" => project.put(name, NEW),
            _ => fs::remove_file(project.path(name)).unwrap(),
        }
        recover(&project.store, project.instance.id()).unwrap();
        assert_eq!(project.text(name), "theirs");
        assert!(project.tree().keys().all(|path| path.extension().is_none()));
    }
}

#[test]
fn a_huge_change_locks_its_own_project_and_no_other() {
    let project = Project::with(&[]);
    let step = |number: u32| {
        let path = project.path(&format!("deep/{number}"));
        Step::new(ConfinedPath { base: project.root.clone(), path }, None, None)
    };
    let steps: Vec<_> = (0..5000).map(step).collect();
    let can_lock = |path| project.workspace.try_lock(&[path]).unwrap().is_some();
    let held = Lock::wait(&project.store, &steps).unwrap();
    assert!(!can_lock(project.path("deep/7")));
    assert!(can_lock(project.outside.join("project-other/deep/7")));
    drop(held);
    assert!(can_lock(project.path("deep/7")));
}

fn content_is(path: &Path, bytes: &[u8]) -> bool {
    content_of(path).is_some_and(|content| content == bytes)
}
