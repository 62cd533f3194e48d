use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use super::*;
use crate::history::prune::{LIMITS, Limits, prune_to};

impl Project {
    fn checkpoint(&self) {
        self.workspace.checkpoint(&self.job("turn")).unwrap();
    }

    fn restore(&self, checkpoint: Option<i64>, name: &str) -> anyhow::Result<Reverted> {
        self.history()
            .restore(checkpoint, &[self.path(name)], Run::Apply)
            .map(|restored| restored.reverted)
    }
}

#[test]
fn a_removed_folder_is_restored_exactly_and_that_can_be_undone() {
    let project = Project::with(&[
        ("src/main", "main"),
        ("src/deep/secret", "key"),
        ("src/blank", ""),
        ("other", "0"),
    ]);
    project.put("src/large", (0..300_000u32).flat_map(u32::to_be_bytes).collect::<Vec<_>>());
    project.chmod("src/deep/secret", 0o400);
    project.chmod("src/deep", 0o700);
    fs::create_dir(project.path("src/empty")).unwrap();
    fs::write(project.path("src").join(OsStr::from_bytes(b"caf\xe9")), "latin").unwrap();
    std::os::unix::fs::symlink("../nowhere", project.path("src/link")).unwrap();
    project.checkpoint();
    project.put("other", "1");
    let expected = project.tree();
    fs::remove_dir_all(project.path("src")).unwrap();
    project.checkpoint();
    let damaged = project.tree();

    let preview =
        project.history().restore(None, &[project.path("src/../src/")], Run::Dry).unwrap().reverted;
    assert_eq!((preview.diffs.len(), project.tree()), (6, damaged.clone()));
    serde_json::to_string(&preview).unwrap();
    assert_fails(project.restore(Some(2), "src"), "src is not in checkpoint 2");
    assert_fails(project.restore(Some(9), "src"), "no such checkpoint");
    assert_fails(project.restore(None, ".."), "outside the project");
    project.restore(None, "src").unwrap();
    assert_eq!(project.tree(), expected);
    assert_eq!(project.restore(None, "src").unwrap().job_id, None);
    project.undo(None, UndoScope::Job).unwrap();
    assert_eq!(project.tree(), damaged);
    assert!(tree_of(project.store.dir()).values().all(|(mode, _)| mode & 0o077 == 0));
}

#[test]
fn ignored_and_large_files_and_git_directories_are_left_out() {
    let rules =
        [("../.git/info/exclude", "*.outer"), (".gitignore", "\u{feff}/build/\r\n*.log\r\n")];
    let project = Project::with(&[
        rules[0],
        rules[1],
        ("nested/.gitignore", "!kept.log"),
        ("nested/kept.log", ""),
    ]);
    ["build/out", "a.log", "a.outer", "nested/.git/HEAD", "nested/build/kept"]
        .iter()
        .for_each(|name| project.put(name, ""));
    project.put("large", vec![0; (8 << 20) + 1]);
    nix::unistd::mkfifo(&project.path("pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    project.checkpoint();
    fs::remove_dir_all(&project.root).unwrap();
    project.put("made since", "");
    let restored: Vec<_> =
        project.restore(None, ".").unwrap().files.into_iter().map(|file| file.path).collect();
    let kept = [".gitignore", "nested/.gitignore", "nested/build/kept", "nested/kept.log"];
    assert_eq!(restored, kept.map(|name| project.path(name)));
    assert!(project.path("made since").exists());
}

#[test]
fn a_project_past_the_size_limit_is_skipped() {
    let project = Project::with(&[]);
    for number in 0..129 {
        fs::File::create(project.path(&number.to_string())).unwrap().set_len(8 << 20).unwrap();
    }
    assert_fails(project.workspace.checkpoint(&project.job("turn")), "too large for a checkpoint");
}

#[test]
fn pruning_keeps_the_newest_checkpoints_whole_and_frees_the_rest() {
    let project = Project::with(&[("stable/file", "from the first")]);
    for round in 1..=6 {
        project.put("changing", round.to_string().repeat(100_000));
        project.checkpoint();
    }
    let stored = || -> usize {
        tree_of(&project.store.dir().join("history/checkpoints"))
            .values()
            .map(|file| file.1.len())
            .sum()
    };
    prune_to(&project.store, &Limits { checkpoints: 4, ..LIMITS }).unwrap();
    assert_eq!((project.count("checkpoints"), stored() / 100_000), (3, 3));
    fs::remove_dir_all(project.path("stable")).unwrap();
    project.restore(Some(4), ".").unwrap();
    assert_eq!(
        (project.text("stable/file"), project.text("changing")),
        ("from the first".into(), "4".repeat(100_000))
    );

    prune_to(&project.store, &Limits { checkpoint_bytes: 150_000, ..LIMITS }).unwrap();
    assert_eq!((project.count("checkpoints"), stored() / 100_000), (1, 1));
    prune_to(&project.store, &Limits { age: 0, ..LIMITS }).unwrap();
    assert_eq!((project.count("checkpoints"), stored()), (0, 0));
}
