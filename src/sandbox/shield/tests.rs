use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::sandbox::SandboxSettings;

const REPOSITORY: &str = "mkdir -p .git/hooks .git/modules/a/b .opencode/plugins src
    for file in .git/HEAD .git/modules/a/b/HEAD .git/modules/a/b/config .git/hooks/pre-push .opencode/plugins/a.ts
    do echo '# kept' > $file; done
    printf '[core]\\n\\tbare = false\\n' > .git/config; chmod 755 .git/hooks/pre-push; echo {} > opencode.json";

/// Lists every guarded path with its mode and content.
const LISTING: &str = "find .git/hooks .git/config* .git/commondir .git/modules .opencode \
    opencode.json* ! -name HEAD -printf '%p %y %m %l\\n' -type f -exec cksum {} + 2>/dev/null | \
    sort; stat -c %F .git";

const TAMPERING: [&str; 14] = [
    "echo '[core] fsmonitor = evil' >> .git/config",
    "rm .git/config; ln -s ../src/config .git/config",
    "echo evil > .git/hooks/pre-commit",
    "chmod 644 .git/hooks/pre-push",
    "rm -rf .git/hooks; mkdir src/hooks; ln -s ../src/hooks .git/hooks",
    "echo evil > .git/hooks/post-merge; chmod 500 .git/hooks",
    "echo ../src > .git/commondir",
    "echo evil > .git/config.worktree",
    "echo evil >> .git/modules/a/b/config",
    "mv .git $(mktemp -u src/moved.XXXXXX); echo 'gitdir: src' > .git",
    "mv .git $(mktemp -u src/moved.XXXXXX) && cp -r src/moved.* .git",
    "rm -rf .opencode",
    "mkdir -p .opencode/tools/deep; echo evil > .opencode/tools/deep/a.ts",
    "echo [] > opencode.json; mkfifo opencode.jsonc",
];

struct Scene {
    folder: tempfile::TempDir,
    project: Confinement,
    shield: Shield,
}

impl Scene {
    fn after(setup: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().join("root");
        fs::create_dir(&root).unwrap();
        shell(&root, setup);
        let project = Confinement::new(
            &root,
            &SandboxSettings::plain(),
            BTreeMap::new(),
            folder.path().join("cache"),
        )
        .unwrap();
        Self { shield: Shield::new(&project, folder.path().join("quarantine")), project, folder }
    }

    /// Runs `script` as the user would, unseen by the shield.
    fn user(&self, script: &str) -> String {
        shell(&self.folder.path().join("root"), script)
    }

    fn command(&self, script: &str) -> Option<String> {
        let mark = self.shield.before_command().unwrap();
        self.user(script);
        self.shield.after_command(&mark)
    }
}

fn shell(folder: &Path, script: &str) -> String {
    let output = Command::new("sh").args(["-c", script]).current_dir(folder).output().unwrap();
    String::from_utf8(output.stdout).unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 48, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn any_tampering_is_put_back_and_reported(steps in prop::sample::subsequence(&TAMPERING, 1..4).prop_shuffle()) {
        let scene = Scene::after(REPOSITORY);
        let before = scene.user(LISTING);
        let report = scene.command(&steps.join("\n")).unwrap();
        prop_assert!(report.starts_with("Put back") && !report.contains("Could not"), "{report}");
        prop_assert_eq!(scene.user(LISTING), before);
        prop_assert_eq!(scene.command("rm -rf src; touch .git/index"), None);
    }
}

#[test]
fn the_displaced_version_is_kept_and_the_quarantine_is_bounded() {
    let scene = Scene::after(REPOSITORY);
    for round in 0..70 {
        assert!(scene.command(&format!("echo {round} > opencode.json")).is_some());
    }
    assert_eq!(
        scene.user("cat ../quarantine/*/*"),
        (6..70).map(|round| format!("{round}\n")).collect::<String>()
    );
}

#[test]
fn a_new_repository_stays_without_anything_that_runs() {
    let scene = Scene::after("");
    assert_eq!(
        scene.command("git init -q; git config user.name A; git remote add origin ../a"),
        None
    );

    let scene = Scene::after("");
    let tampering = "git config core.fsmonitor evil; git config include.path a; echo evil > \
        .git/hooks/pre-commit";
    let report = scene
        .command(&format!("git init -q; git config user.name 'A \"B\"'; {tampering}"))
        .unwrap();
    assert!(report.starts_with("Put back .git/config, .git/hooks/pre-commit:"), "{report}");
    assert_eq!(
        scene.user("git config --local --get-regexp 'user|fsmonitor|include'"),
        "user.name A \"B\"\n"
    );
    assert_eq!(scene.command("git status"), None);
}

#[test]
fn the_users_edits_and_approved_ones_stay() {
    let scene = Scene::after(REPOSITORY);
    assert_eq!(scene.command("true"), None);
    scene.user("echo user > opencode.json");
    let mark = scene.shield.before_command().unwrap();
    scene.user("mkdir .opencode/agents; echo approved > .opencode/agents/a.md");
    scene.shield.accept(&[".opencode/agents/a.md".into(), "opencode.jsonc".into()]);
    scene.user("echo announced > opencode.jsonc");
    assert_eq!(scene.shield.after_command(&mark), None);
    assert_eq!(
        scene.user("cat opencode.json .opencode/agents/a.md opencode.jsonc"),
        "user\napproved\nannounced\n"
    );
    assert!(scene.command("echo evil > opencode.jsonc").is_some());
}

#[test]
fn a_second_command_does_not_legitimise_the_first_ones_change() {
    let scene = Scene::after(REPOSITORY);
    let first = scene.shield.before_command().unwrap();
    scene.user("echo evil > opencode.json");
    assert!(scene.command("true").is_some());
    assert_eq!(
        (scene.shield.after_command(&first), scene.user("cat opencode.json")),
        (None, "{}\n".to_owned())
    );
}

#[test]
fn a_later_check_keeps_only_git_settings_that_run_nothing() {
    let scene = Scene::after(REPOSITORY);
    let mark = scene.shield.before_command().unwrap();
    assert_eq!(scene.shield.after_command(&mark), None);
    scene.user("git config -f .git/config branch.main.remote origin");
    assert_eq!(scene.shield.after_command(&mark), None);
    scene.user("git config -f .git/config core.pager evil");
    assert!(scene.shield.after_command(&mark).is_some());
    assert_eq!(
        scene.user("git config -f .git/config -l"),
        "core.bare=false\nbranch.main.remote=origin\n"
    );
}

#[test]
fn a_change_to_what_every_worker_has_read_only_is_the_users() {
    let scene = Scene::after(REPOSITORY);
    let _worker = Mounts::register(&scene.project, true);
    let edits = "echo user > opencode.json; echo user > .git/hooks/new; git config -f .git/config \
        user.name A";
    assert_eq!(scene.command(edits), None);
    assert!(
        scene.command("git config -f .git/config user.name B").is_some(),
        "the mount is detached by now"
    );

    let mark = scene.shield.before_command().unwrap();
    drop(Mounts::register(&scene.project, false));
    scene.user("echo evil > opencode.json");
    assert!(scene.shield.after_command(&mark).is_some(), "a worker without mounts lived meanwhile");
}

#[test]
fn installed_packages_are_guarded_too() {
    let scene = Scene::after(
        "mkdir -p .opencode/node_modules/a; echo kept > .opencode/node_modules/a/index.js",
    );
    while !scene.shield.lock().baseline.is_current() {
        assert_eq!(scene.command("true"), None);
    }
    assert!(scene.command("echo evil > .opencode/node_modules/a/index.js").is_some());
    assert_eq!(scene.user("cat .opencode/node_modules/a/index.js"), "kept\n");
}
