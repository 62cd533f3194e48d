use proptest::prelude::*;

use super::*;

const NAMES: [&str; 8] =
    ["plain", "script", "link", "kept/private", "a/one", "a/b/two", "a/b/c/three", "kept/new/four"];

#[test]
fn any_commits_undone_in_reverse_restore_the_tree() {
    let call = (
        0..3,
        0..NAMES.len(),
        0..NAMES.len(),
        prop::collection::vec(any::<u8>(), 0..20),
        0o600..0o1000u32,
    );
    let calls = prop::collection::vec(prop::collection::vec(call, 1..3), 1..12);
    proptest!(crate::seeded(40), |(calls in calls, by_turn: bool)| {
        let project = Project::with(&[("plain", "p"), ("script", "s"), ("kept/private", "k")]);
        project.chmod("script", 0o755);
        project.chmod("kept/private", 0o600);
        std::os::unix::fs::symlink("plain", project.path("link")).unwrap();
        let mut trees = vec![project.tree()];
        for call in calls {
            let files = call.into_iter().flat_map(|(kind, name, other, bytes, mode)| match kind {
                0 => vec![FileChange { mode: Some(mode), ..project.write(NAMES[name], bytes) }],
                1 => vec![project.delete(NAMES[name])],
                _ => project.rename(NAMES[name], NAMES[other], "moved"),
            });
            let committed = project.commit_in("turn", files.collect()).is_ok();
            if trees.last() != Some(&project.tree()) {
                prop_assert!(committed);
                trees.push(project.tree());
            }
        }
        let end = trees.pop().unwrap();
        trees.truncate(if by_turn { 1 } else { usize::MAX });
        let mut undos = Vec::new();
        for expected in trees.iter().rev() {
            undos.push(project.undo(None, if by_turn { Span::Turn } else { Span::Job }).unwrap());
            prop_assert_eq!(&project.tree(), expected);
        }
        assert_fails(project.undo(None, Span::Job), "nothing to undo");
        undos.iter().rev().for_each(|id| drop(project.undo(Some(id), Span::Job).unwrap()));
        prop_assert_eq!(project.tree(), end);
    });
}

#[test]
fn a_turn_is_undone_around_other_work_unless_a_file_has_changed_since() {
    let project = Project::with(&[("ours", "0"), ("theirs", "0")]);
    let first = project.commit(vec![project.write("ours", "1"), project.write("added", "1")]);
    project.commit_in("other", vec![project.write("theirs", "1")]).unwrap();
    project.commit(vec![project.write("ours", "2")]);
    project.put("added", "by hand");
    let before = project.tree();
    assert_fails(project.undo(None, Span::Turn), "added has changed since");
    assert_fails(
        project.history().undo(Some(&first.job_id), Span::Job, Run::Dry),
        "has changed since",
    );
    assert_eq!(project.tree(), before);

    project.put("added", "1");
    project.chmod("ours", 0o700);
    let preview = project.history().undo(None, Span::Turn, Run::Dry).unwrap();
    assert!(preview.diffs[1].patch.contains("-2\n\\ No newline at end of file\n+0\n"));
    assert_eq!(project.text("ours"), "2");
    project.undo(None, Span::Turn).unwrap();
    assert_eq!(project.tree()[&project.path("ours")], (0o100700, b"0".to_vec()));
    assert_eq!((project.text("theirs").as_str(), project.tree().len()), ("1", 2));
}

#[test]
fn a_change_by_hand_in_the_middle_of_a_turn_is_not_lost() {
    let project = Project::with(&[("file", "0")]);
    project.commit(vec![project.write("file", "1")]);
    project.put("file", "1, and by hand");
    project.commit(vec![project.write("file", "2, and by hand")]);
    assert_fails(project.undo(None, Span::Turn), "has changed since");
}

#[test]
fn an_undone_undo_puts_its_job_back_in_effect() {
    let project = Project::with(&[("file", "0")]);
    let job = project.commit(vec![project.write("file", "1")]);
    let undo = project.undo(None, Span::Job).unwrap();
    assert_fails(project.undo(Some(&job.job_id), Span::Job), "already undone");
    project.undo(Some(&undo), Span::Job).unwrap();
    assert_eq!(project.text("file"), "1");
    project.undo(None, Span::Job).unwrap();
    assert_eq!(project.text("file"), "0");
}

#[test]
fn a_standalone_turn_stops_at_a_quiet_minute() {
    let project = Project::with(&[]);
    for name in ["earlier", "one", "two"] {
        project.commit_in(STANDALONE_TURN, vec![project.write(name, "")]).unwrap();
    }
    let backdate = "UPDATE changes SET time = time - 61000000 WHERE id = 1";
    project.store.with(|database| database.execute(backdate, [])).unwrap();
    project.undo(None, Span::Turn).unwrap();
    assert_eq!(project.tree().into_keys().collect::<Vec<_>>(), [project.path("earlier")]);
}

#[test]
fn a_vanished_temporary_folder_is_passed_over() {
    let project = Project::with(&[("file", "0"), ("../temporary/note", "")]);
    project.commit(vec![project.write("file", "1")]);
    let temporary = [project.outside.join("temporary")];
    let scratch = FileChange { path: temporary[0].join("scratch"), ..project.write("absent", "") };
    project
        .commit_prepared(&project.workspace.prepare(vec![scratch], &temporary).unwrap(), "turn")
        .unwrap();
    fs::remove_dir_all(&temporary[0]).unwrap();
    project.undo(None, Span::Job).unwrap();
    assert_eq!(project.text("file"), "0");
}
