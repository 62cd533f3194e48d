//! Real commands behind the gate, with a person who allows all that they are asked.

mod files;
mod git;
mod settings;

use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use super::aliases::User;
use super::{Concern, Protected, Watch};
use crate::linux::FileCall;
use crate::linux::gate::testing::{ask, finish, shell, start};
use crate::linux::gate::{Judge, Verdict, Way};

/// The user's settings, a repository with one commit in `root`, and a `tmp` beside it.
const START: &str = r#"
    mkdir ../home ../tmp
    git config --global user.name A; git config --global user.email a@example.com
    git config --global init.defaultBranch main; git config --global protocol.file.allow always
    git init -q; echo 1 > a; git add a; git commit -qm one"#;

struct Person {
    watch: Watch,
    asked: Vec<Concern>,
}

impl Judge for Person {
    fn judge(&mut self, call: &FileCall) -> Verdict {
        // A script stands for a pause with `touch pause`.
        if call.paths().any(|path| path.ends_with("pause")) {
            self.watch.pause();
        }
        if let Some(concern) = self.watch.judge(call) {
            self.watch.allow(concern.group.clone());
            self.asked.push(concern);
            assert_eq!(self.watch.judge(call), None, "one answer lets a call go on");
        }
        Verdict::Allow
    }
}

struct Scene {
    _folder: TempDir,
    top: PathBuf,
    protected: Protected,
}

impl Scene {
    /// The user runs `setup`.
    #[track_caller]
    fn new(setup: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let top = folder.path().canonicalize().unwrap();
        std::fs::create_dir(top.join("root")).unwrap();
        let mut scene = Self { protected: Protected::new(&top, None), _folder: folder, top };
        scene.open("root", None);
        assert_succeeded(&finish(scene.shell(&format!("{START}\n{setup}")).spawn().unwrap()));
        scene
    }

    fn open(&mut self, root: &str, outer_git_directory: Option<&str>) {
        let outer = outer_git_directory.map(|path| self.top.join(path));
        let home = self.top.join("home");
        self.protected = Protected::new(&self.top.join(root), outer.as_deref());
        self.protected.user = User { git_configs: vec![home.join(".gitconfig")], home };
    }

    fn root(&self) -> &Path {
        &self.protected.root
    }

    fn shell(&self, script: &str) -> Command {
        let mut command = shell(self.root(), script);
        command.env("HOME", self.top.join("home")).env("TMPDIR", self.top.join("tmp"));
        command.env("GIT_CONFIG_GLOBAL", self.top.join("home/.gitconfig"));
        command.env("GIT_EDITOR", "true");
        command
    }

    /// What the person was asked.
    #[track_caller]
    fn run(&self, script: &str) -> Vec<Concern> {
        let person = Person { watch: Watch::new(self.protected.clone()), asked: Vec::new() };
        let (gate, child) = start(Way::Listener, self.shell(script), person);
        assert_succeeded(&finish(child));
        ask(&gate, |person| person.asked.clone())
    }

    /// Each path is the end of one that the person must be asked about.
    #[track_caller]
    fn check(&self, script: &str, paths: &[&str]) {
        let asked = self.run(script);
        let fits = asked.iter().zip(paths).all(|(concern, path)| concern.path.ends_with(path));
        assert!(fits && asked.len() == paths.len(), "{script}\n{asked:#?}");
    }

    fn tool_asks(&self, path: &str) -> bool {
        self.protected.tool_change(&[self.root().join(path)])
    }
}

#[track_caller]
fn assert_succeeded(output: &str) {
    assert!(output.ends_with("status 0\n"), "{output}");
}
