//! A kill is played by running the first actions of a transaction and no more.

use std::borrow::Cow;

use super::*;
use crate::fs::ConfinedPath;
use crate::history::found::Found;
use crate::history::objects::object_id;
use crate::history::step::{Step, Version};
use crate::history::writer::Writer;

const NEW: &[u8] = &[b'n'; 10_000];

/// Journals a change with every kind of step, and performs `count` of its actions. Says whether that was all.
fn killed_after(count: usize) -> (Project, Tree, bool) {
    let project =
        Project::with(&[("edited", "1"), ("linked", &"o".repeat(20_000)), ("old/deleted", "3")]);
    fs::hard_link(project.path("linked"), project.path("twin")).unwrap();
    let before = project.tree();
    let place = |name| ConfinedPath { base: project.root.clone(), path: project.path(name) };
    let step = |name, after| {
        Step::new(place(name), Found::at(&place(name)).unwrap().map(|found| found.version), after)
    };
    let new = Some(Version { mode: 0o100640, id: object_id(NEW) });
    let mut steps = ["edited", "linked", "new/deep/added"].map(|name| step(name, new)).to_vec();
    let folder = Version { mode: before[&project.path("old")].0, ..Version::folder(0) };
    steps.extend([step("old/deleted", None), Step::new(place("old"), Some(folder), None)]);

    let source = |_| Ok(Cow::Borrowed(NEW));
    let pending = project.workspace.begin(&project.job("turn"), &[], steps, &source).unwrap();
    let writer = Writer { steps: &pending.steps, token: pending.time, source: &source };
    let actions = writer.actions();
    actions
        .iter()
        .take(count)
        .for_each(|&(action, position)| writer.perform(action, position).unwrap());
    (project, before, count >= actions.len())
}

#[test]
fn a_kill_after_any_action_leaves_all_or_none() {
    let relative = |project: &Project| -> Vec<_> {
        project
            .tree()
            .into_iter()
            .map(|(path, file)| (path.strip_prefix(&project.root).unwrap().to_owned(), file))
            .collect()
    };
    let all = relative(&killed_after(usize::MAX).0);
    let mut kept = Vec::new();
    for count in 0.. {
        let (project, before, complete) = killed_after(count);
        recover(&project.store, project.instance.id()).unwrap();
        kept.push(project.count("changes WHERE state = 'done'"));
        match project.count("changes") {
            0 => assert_eq!(project.tree(), before, "after {count} actions"),
            _ => assert_eq!(
                (relative(&project), project.count("jobs")),
                (all.clone(), 1),
                "after {count} actions"
            ),
        }
        if complete {
            break;
        }
    }
    assert_eq!(kept, [0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 1]);
}

#[test]
fn a_torn_overwrite_is_put_back() {
    for written in [4096, NEW.len()] {
        let (project, before, _) = killed_after(6);
        project.put("linked", [&NEW[..written], &vec![b'o'; 20_000 - written]].concat());
        recover(&project.store, project.instance.id()).unwrap();
        assert_eq!(project.tree(), before);
    }
}

#[test]
fn recovery_keeps_a_later_change_and_leaves_other_instances_alone() {
    let (project, mut expected, _) = killed_after(7);
    recover(&project.store, "another").unwrap();
    assert_eq!(project.count("changes WHERE state = 'pending'"), 1);
    project.put("edited", "theirs");
    expected.insert(project.path("edited"), (0o100640, b"theirs".to_vec()));
    recover(&project.store, project.instance.id()).unwrap();
    assert_eq!(project.tree(), expected);
}

#[test]
fn opening_the_history_recovers_for_the_dead_only() {
    let (project, before, _) = killed_after(7);
    project.history();
    assert_ne!(project.tree(), before);
    drop(project.instance);
    History::open(&project.store, &project.root).unwrap();
    assert_eq!(tree_of(&project.root), before);
}
