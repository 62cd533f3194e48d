//! Undo, diff and restore of what real shell commands do behind the gate.

use std::process::Command;

use nix::unistd::{Uid, geteuid, setfsuid};
use proptest::prelude::*;

use super::*;
use crate::history::access::OpenedFolders;
use crate::linux::FileCall;
use crate::linux::gate::testing::{ask, finish, shell, start};
use crate::linux::gate::{Judge, Verdict, Way};

const NOBODY: u32 = 65534;

const IDENTITY: &str = "export GIT_AUTHOR_NAME=A GIT_AUTHOR_EMAIL=a@b
                        export GIT_COMMITTER_NAME=A GIT_COMMITTER_EMAIL=a@b";

struct Recording(Option<CommandRecord>);

impl Judge for Recording {
    fn judge(&mut self, call: &FileCall) -> Verdict {
        self.0.as_mut().unwrap().before(call).unwrap();
        Verdict::Allow
    }
}

impl Project {
    /// Runs a script as the user would.
    fn run(&self, script: &str) -> String {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("{IDENTITY}; {script}")]);
        shell.current_dir(&self.root).env("GIT_CONFIG_GLOBAL", "/dev/null");
        String::from_utf8(shell.output().unwrap().stdout).unwrap()
    }

    /// Runs a script as a command of this job. Parts of it may fail.
    fn run_as(&self, job: &JobRef, script: &str) {
        let record = CommandRecord::new(&self.workspace, job.clone(), vec![self.root.clone()]);
        let command = shell(&self.root, &format!("set +e; {IDENTITY}; {script}"));
        let (gate, child) = start(Way::Listener, command, Recording(Some(record)));
        finish(child);
        ask(&gate, |recording| recording.0.take()).unwrap().finish().store().unwrap();
    }

    fn command(&self, turn: &str, script: &str) -> JobRef {
        let job = self.job(turn);
        self.run_as(&job, script);
        job
    }

    fn restore(&self, checkpoint: Option<i64>, name: &str) -> anyhow::Result<Reverted> {
        Ok(self.history().restore(checkpoint, &[self.path(name)], Run::Apply)?.reverted)
    }

    /// Root passes every check of modes, but not while its OS thread has another file identity.
    fn as_ordinary_user<T>(&self, work: impl FnOnce() -> T) -> T {
        if !geteuid().is_root() {
            return work();
        }
        self.run(&format!("chown -R {NOBODY} .."));
        setfsuid(Uid::from_raw(NOBODY));
        let result = work();
        setfsuid(Uid::from_raw(0));
        result
    }
}

fn operation() -> impl Strategy<Value = String> {
    let name = || prop::sample::select(&["a", "b", "d", "d/a", "d/e", "d/e/a", "a/x", "b/y/z"][..]);
    (0..11, name(), name(), 0..100usize).prop_map(|(kind, one, other, number)| match kind {
        0 => format!("echo {number} > {one}"),
        1 => format!("echo {number} >> {one}"),
        2 => format!("rm -rf {one}"),
        3 => format!("mv {one} {other}"),
        4 => format!("rm -rf {one}; mkdir -p {one}/y; echo {number} > {one}/x"),
        5 => format!("rm -rf {one}; echo {number} > {one}"),
        6 => format!("chmod {} {one}", [700, 755, 750, 711][number % 4]),
        7 => format!("ln -sfn nowhere/{number} {one}"),
        8 => format!("ln -f {one} {other}"),
        9 => format!("cp -r {one} {other}"),
        _ => format!("sed -i s/^/{number}/ {one}"),
    })
}

#[test]
fn any_commands_undone_in_any_grouping_restore_the_tree() {
    let scripts = prop::collection::vec(prop::collection::vec(operation(), 1..4), 1..6);
    let files = [("a", "a\n"), ("b", "b\n"), ("d/a", "c\n"), ("d/e/a", "d\n")];
    proptest!(crate::seeded(80), |(scripts in scripts, grouping in 0..3)| {
        let project = Project::with(&files);
        let only_job = project.job("turn");
        let mut trees = vec![project.tree()];
        for script in scripts {
            let job = if grouping == 0 { only_job.clone() } else { project.job("turn") };
            project.run_as(&job, &script.join("; "));
            trees.push(project.tree());
        }
        let end = project.tree();
        if grouping != 2 {
            trees.drain(1..trees.len() - 1);
        }
        trees.dedup();
        trees.pop();
        let span = if grouping == 1 { Span::Turn } else { Span::Job };
        let mut undos = Vec::new();
        for expected in trees.iter().rev() {
            undos.push(project.undo(None, span).unwrap());
            prop_assert_eq!(&project.tree(), expected);
        }
        for id in undos.iter().rev() {
            project.undo(Some(id), Span::Job).unwrap();
        }
        prop_assert_eq!(project.tree(), end);
    });
}

#[test]
fn modes_that_shut_the_owner_out_are_no_obstacle() {
    let files = [("src/deep/a", "a"), ("src/b", "b"), ("frozen/c", "c"), ("frozen/twin", "")];
    let scripts = [
        "echo new > src/deep/a; chmod -R 000 src",
        "echo new > src/deep/added; chmod -R 644 src",
        "chmod -R u+w frozen; rm -r frozen",
        "chmod -R u+w frozen; echo new >> frozen/c; touch frozen/added; chmod -R a-w frozen",
    ];
    // Only root can compare trees that are shut, so anyone else runs the scripts that leave none.
    for script in &scripts[if geteuid().is_root() { 0 } else { 2 }..] {
        let project = Project::with(&files);
        project.run("ln -f frozen/c frozen/twin; chmod -R a-w frozen");
        let before = project.tree();
        project.command("turn", script);
        let after = project.tree();
        project.as_ordinary_user(|| project.history().undo(None, Span::Job, Run::Dry)).unwrap();
        assert_eq!(project.tree(), after, "{script}");
        let undo = project.as_ordinary_user(|| project.undo(None, Span::Job)).unwrap();
        assert_eq!(project.tree(), before, "{script}");
        project.as_ordinary_user(|| project.undo(Some(&undo), Span::Job)).unwrap();
        assert_eq!(project.tree(), after, "{script}");
        project.as_ordinary_user(|| project.restore(Some(1), ".")).unwrap();
        assert!(before.iter().all(|(path, file)| project.tree()[path] == *file), "{script}");
        project.run("chmod -R u+rwx .");
    }
}

#[test]
fn folders_that_were_opened_get_their_modes_back() {
    let project = Project::with(&[("shut/deep/file", "")]);
    project.run("chmod 500 shut/deep shut");
    let before = project.tree();
    let place = ConfinedPath { base: project.root.clone(), path: project.path("shut/deep/file") };
    let opened = OpenedFolders::around([(&place, false)]);
    assert_eq!(project.tree()[&project.path("shut/deep")].0, 0o40700);
    drop(opened);
    assert_eq!(project.tree(), before);
    project.run("chmod -R u+w .");
}

#[test]
fn later_work_stays_or_stops_the_undo() {
    let project = Project::with(&[("name", "file"), ("script", "")]);
    project.run("chmod 644 script");
    project
        .command("turn", "rm name; mkdir name made; touch name/a made/a made/b; chmod +x script");
    project.run("touch name/theirs made/theirs; rm made/b; chmod go= script");
    let before = project.tree();
    assert_fails(project.undo(None, Span::Job), "name/theirs has changed since");
    assert_eq!(project.tree(), before);

    project.run("rm name/theirs");
    project.undo(None, Span::Job).unwrap();
    assert_eq!(project.run("cat name; ls made; stat -c %a script"), "filetheirs\n600\n");
}

#[test]
fn a_write_through_a_hard_link_is_undone_in_place_and_a_new_link_is_not() {
    let project = Project::with(&[("one", "1"), ("other", "2")]);
    project.run("ln one twin");
    project.command("turn", "echo more >> one; ln -f one other");
    project.undo(None, Span::Job).unwrap();
    assert_eq!(project.run("cat one twin other; stat -c %h one other"), "1122\n1\n");
}

#[test]
fn a_commit_is_undone_past_a_refreshed_index_and_a_removed_repository_comes_back() {
    let project = Project::with(&[("file", "1\n")]);
    project.run("git init -qb main; git add .; git commit -qm first");
    let first = project.run("git rev-parse --short=7 HEAD");
    let job = project.command("turn", "echo 2 > file; git commit -qam second; git branch side");
    let second = project.run("git rev-parse --short=7 HEAD");
    let (_, diff) = project.history().show_job(&job.job_id).unwrap();
    let (first, second) = (first.trim(), second.trim());
    let remark = format!(".git: main {first} -> {second}, side -> {second}, index is changed");
    assert_eq!((diff.files.len(), diff.remarks), (1, vec![remark]));

    project.run("touch -d 2001-01-01 file; git status");
    project.command("turn", "touch new; git add new");
    project.run("touch -d 2002-01-01 file; git status");
    project.undo(None, Span::Turn).unwrap();
    let state = format!("git log --format=%s --all; git status -s; git cat-file -t {second}");
    assert_eq!(project.run(&state), "first\ncommit\n");

    let whole = project.tree();
    for by_undo in [true, false] {
        project.command("later", "rm -rf .git");
        if by_undo {
            project.undo(None, Span::Job).unwrap();
        } else {
            project.restore(None, ".").unwrap();
        }
        assert_eq!(project.tree(), whole);
    }
    project.command("last", "echo 3 > file; git add file");
    project.run("git rm -qf --cached file");
    assert_fails(project.undo(None, Span::Job), "index has changed since");
}

#[test]
fn a_diff_leaves_out_what_the_user_did_in_between() {
    let project = Project::with(&[("file", "one\n"), ("kept", "")]);
    project.command("turn", "echo two >> file; touch scratch; printf '\\0' > data");
    project.put("file", "one\ntwo\ntheirs\n");
    let second = project.command("turn", "echo three >> file; rm scratch; chmod 700 kept");
    let patches = |job_id, span| {
        let files = project.history().diff(job_id, span).unwrap().files;
        files.into_iter().map(|file| file.patch).collect::<String>()
    };
    let all = patches(None, None);
    for part in ["+two", "+three", "data: none -> 1 bytes", "-> 100700"] {
        assert!(all.contains(part), "{part} is not in {all}");
    }
    assert!(!all.contains("+theirs") && !all.contains("scratch"), "{all}");
    assert!(!patches(Some(&second.job_id), Some(Span::Since)).contains("+two"));
}

#[test]
fn restore_brings_back_the_last_versions_and_leaves_the_users_edits() {
    let names = ["src/a", "src/b", "src/c", "src/d", "src/old/e", "src/old/f", "src-beside"];
    let project = Project::with(&names.map(|name| (name, "first\n")));
    project.command("1", "echo long ago > src/d; rm src/old/e");
    project.command("2", "rm -r src/b src/old src-beside");
    project.command("3", "echo bad | tee src/a > src/c");
    project.command("4", "touch src/new");
    project.put("src/c", "theirs\n");
    project.restore(None, "src").unwrap();
    let state = "cat src/? src/old/*; ls";
    assert_eq!(project.run(state), "first\nfirst\ntheirs\nlong ago\nfirst\nsrc\n");

    let again = project.history().restore(None, &[project.path("src")], Run::Apply).unwrap();
    assert_eq!((again.reverted.job_id, again.differing_checkpoint), (None, Some(3)));
    let points = project.history().checkpoints().unwrap();
    let points: Vec<_> = points.iter().map(|point| (point.id, point.files)).collect();
    assert_eq!(points, [(1, 2), (2, 3), (3, 2)]);
    project.restore(Some(1), "src").unwrap();
    assert_eq!(project.run("cat src/? src/old/*"), "first\n".repeat(6));
    assert_fails(project.restore(Some(99), "src"), "no such checkpoint");
    assert_fails(project.restore(None, "never"), "has no version");
}

#[test]
fn a_tools_write_through_a_hard_link_is_undone_after_the_names_are_parted() {
    let project = Project::with(&[("file", "old")]);
    let before = project.tree();
    project.command("turn", "ln file twin");
    project.commit(vec![project.write("file", "new")]);
    project.command("turn", "rm twin");
    project.undo(None, Span::Job).unwrap();
    project.undo(None, Span::Job).unwrap();
    assert_eq!(project.text("twin"), "old");
    project.undo(None, Span::Job).unwrap();
    assert_eq!(project.tree(), before);
}
