use proptest::prelude::*;

use super::*;

fn diff(project: &Project, old: impl AsRef<[u8]>, new: impl AsRef<[u8]>) -> FileDiff {
    project.put("file", old);
    project.workspace.prepare(vec![project.write("file", new)], &[]).unwrap().diffs()[0].clone()
}

fn hunks(diff: &FileDiff) -> &str {
    diff.patch.splitn(5, '\n').last().unwrap()
}

#[test]
fn a_diff_has_opencodes_form() {
    let project = Project::with(&[]);
    let old: String = (1..=20).map(|number| format!("{number}\n")).collect();
    let (path, rule) = (project.path("file").display().to_string(), "=".repeat(67));
    let hunk = "@@ -6,9 +6,9 @@\n 6\n 7\n 8\n 9\n-10\n+ten\n 11\n 12\n 13\n 14\n";
    let expected = format!("Index: {path}\n{rule}\n--- {path}\n+++ {path}\n{hunk}");
    assert_eq!(diff(&project, &old, old.replace("10", "ten")).patch, expected);
}

#[test]
fn other_encodings_are_shown_and_hide_no_change() {
    let project = Project::with(&[]);
    assert_eq!(
        hunks(&diff(&project, b"\xff\xfea\0\n\0", b"\xff\xfe\xe9\0\n\0")),
        "@@ -1,1 +1,1 @@\n-a\n+é\n"
    );
    assert_eq!(
        hunks(&diff(&project, b"\xe9\n", b"\xe8\n")),
        "@@ -1,1 +1,1 @@\n-\u{fffd}\n+\u{fffd}\n"
    );
}

#[test]
fn full_rewrites_are_counted() {
    let project = Project::with(&[]);
    for lines in [20_000, 250_000] {
        let text = |word| (0..lines).map(|number| format!("{word} {number}\n")).collect::<String>();
        let diff = diff(&project, text("old"), text("new"));
        assert_eq!((diff.additions, diff.deletions), (lines, lines));
    }
}

#[test]
fn git_applies_every_diff() {
    let project = Project::with(&[]);
    let repository = git2::Repository::init_bare(project.outside.join("check")).unwrap();
    let part = ("([ab]\r?\n){0,12}", "[ab\n]{0,5}", "[abc\n]{0,5}");
    proptest!(crate::seeded(300), |(parts in prop::collection::vec(part, 1..5))| {
        let old: String = parts.iter().map(|(same, old, _)| format!("{same}{old}")).collect();
        let new: String = parts.iter().map(|(same, _, new)| format!("{same}{new}")).collect();
        prop_assume!(old != new);
        let diff = diff(&project, &old, &new);
        let patch = format!("diff --git a/f b/f\n--- a/f\n+++ b/f\n{}", hunks(&diff));
        let mut tree = repository.treebuilder(None).unwrap();
        tree.insert("f", repository.blob(old.as_bytes()).unwrap(), 0o100644).unwrap();
        let tree = repository.find_tree(tree.write().unwrap()).unwrap();
        let parsed = git2::Diff::from_buffer(patch.as_bytes()).unwrap();
        let index = repository.apply_to_tree(&tree, &parsed, None).unwrap();
        let applied = repository.find_blob(index.get(0).unwrap().id).unwrap();
        prop_assert_eq!(applied.content(), new.as_bytes());
    });
}
