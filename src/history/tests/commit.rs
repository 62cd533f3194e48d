use std::os::unix::fs::symlink;

use super::*;

#[test]
fn a_write_keeps_mode_attributes_and_hard_links() {
    let project = Project::with(&[("script", "old"), ("linked", "a longer old text")]);
    project.chmod("script", 0o751);
    xattr::set(project.path("script"), "user.note", b"kept").unwrap();
    fs::hard_link(project.path("linked"), project.path("twin")).unwrap();
    project.commit(vec![project.write("script", "new"), project.write("linked", "new")]);
    project.commit(project.rename("script", "bin/run", "moved"));

    assert_eq!(project.tree()[&project.path("bin/run")], (0o100751, b"moved".to_vec()));
    assert_eq!(xattr::get(project.path("bin/run"), "user.note").unwrap().unwrap(), b"kept");
    assert_eq!(project.text("twin"), "new");
    assert_eq!(project.tree().len(), 4);
    assert!(tree_of(project.store.dir()).values().all(|(mode, _)| mode & 0o077 == 0));
}

#[test]
fn bad_changes_are_refused_and_write_nothing() {
    let project = Project::with(&[
        ("file", "text"),
        ("frozen", "text"),
        ("folder/inner", ""),
        ("../secret", ""),
    ]);
    project.chmod("frozen", 0o444);
    symlink(&project.outside, project.path("exit")).unwrap();
    symlink("file", project.path("link")).unwrap();
    fs::hard_link(project.path("file"), project.path("twin")).unwrap();
    nix::unistd::mkfifo(&project.path("pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    let before = project.tree();
    let write = |name| project.write(name, "new");
    let cases = [
        (vec![write("../secret")], "without `..`"),
        (
            vec![FileChange { path: project.outside.join("project-other/file"), ..write("new") }],
            "not inside",
        ),
        (vec![write("exit/secret")], "through a symbolic link"),
        (vec![write("link")], "is a symbolic link"),
        (vec![write("pipe")], "not a regular file"),
        (vec![write("folder")], "is a folder"),
        (vec![write("file/child")], "where a parent folder should be"),
        (vec![write("frozen")], "read-only"),
        (vec![write("file"), project.delete("./file")], "twice"),
        (vec![write("file"), write("twin")], "twice"),
        (vec![write("new"), write("new/child")], "both as a file and as a folder"),
        (vec![project.delete("absent")], "does not exist"),
        (project.rename("file", "folder/inner", ""), "only be moved to a new file"),
        (vec![FileChange { base: None, ..write("file") }], "has changed since"),
        (vec![FileChange { kept: [1000, 0], ..write("file") }], "shorter than"),
        (vec![FileChange { kept: [usize::MAX, 1], ..write("file") }], "32 MiB"),
        (vec![project.write("large", vec![0; CHANGE_LIMITS.file_bytes + 1])], "32 MiB"),
        (
            (0..=CHANGE_LIMITS.files)
                .map(|number| project.write(&number.to_string(), ""))
                .collect(),
            "at most 500 files",
        ),
    ];
    for (files, expected) in cases {
        assert_fails(project.commit_in("turn", files), expected);
    }
    assert_eq!(project.tree(), before);
}

#[test]
fn a_base_that_moves_after_prepare_stops_the_whole_change() {
    let project = Project::with(&[("one", "1"), ("two", "2")]);
    let change = project
        .workspace
        .prepare(vec![project.write("one", "x"), project.write("two", "x")], &[])
        .unwrap();
    project.put("two", "theirs");
    let outcome = project.commit_prepared(&change, "turn");
    assert!(matches!(outcome, Err(CommitError::Moved(path)) if path.ends_with("two")));
    assert_eq!((project.text("one"), project.count("changes")), ("1".into(), 0));
}

#[test]
fn a_later_file_that_cannot_be_written_rolls_the_rest_back() {
    let project = Project::with(&[("one", "1"), ("two", "2"), ("linked", "3")]);
    fs::hard_link(project.path("linked"), project.path("twin")).unwrap();
    let before = project.tree();
    // Its folder is missing, so the name is first tried by the last rename.
    let too_long = format!("new/deep/{}", "n".repeat(300));
    let mut files = ["one", "linked", "new/file", &too_long]
        .map(|name| project.write(name, "x"))
        .into_iter()
        .collect::<Vec<_>>();
    files.push(project.delete("two"));
    assert_fails(project.commit_in("turn", files), "File name too long");
    assert_eq!((project.tree(), project.count("changes")), (before, 0));
}

#[test]
fn what_git_or_opencode_would_run_is_protected() {
    let project = Project::with(&[
        (".git/hooks/sample", ""),
        (".opencode/plugins/own.js", ""),
        ("bare/HEAD", ""),
    ]);
    project.put("bare/objects/x", "");
    project.put("bare/refs/x", "");
    symlink("settings/real.json", project.path("opencode.json")).unwrap();
    symlink("../../scripts/hook", project.path(".git/hooks/pre-commit")).unwrap();
    symlink("../../shared.js", project.path(".opencode/plugins/linked.js")).unwrap();
    let protected = |name: &&str| {
        project.workspace.prepare(vec![project.write(name, "")], &[]).unwrap().protected()
    };
    let named = [".git/config", "a/.GIT", "a/.OpenCode/b", "a/opencode.JSONC"];
    for name in
        named.iter().chain(&["settings/real.json", "scripts/hook", "shared.js", "bare/config"])
    {
        assert!(protected(name), "{name}");
    }
    assert_eq!(
        [".gitignore", ".github/ci.yml", "scripts/other", "HEAD"].into_iter().find(protected),
        None
    );
}

#[tokio::test]
async fn locks_exclude_by_path_and_a_waiter_holds_nothing() {
    let project = Project::with(&[]);
    let (workspace, both) = (&project.workspace, [project.path("one"), project.path("two")]);
    let held = workspace.lock(&both[..1]).await.unwrap();
    assert!(held.covers(&both[..1]) && !held.covers(&both));
    let mut waiter = std::pin::pin!(workspace.lock(&both));
    assert!(futures_util::poll!(&mut waiter).is_pending());
    assert!(workspace.try_lock(&both[1..]).unwrap().is_some());
    drop(held);
    assert!(waiter.await.unwrap().covers(&both));
}
