use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use std::path::PathBuf;

use super::*;
use crate::sandbox::SandboxSettings;

/// A user's home with a project in it.
struct Machine {
    folder: tempfile::TempDir,
    sandbox: SandboxSettings,
}

impl Machine {
    fn with(files: &[&str]) -> Self {
        let machine =
            Self { folder: tempfile::tempdir().unwrap(), sandbox: SandboxSettings::plain() };
        for file in files.iter().chain(&["work/app/main.c"]) {
            machine.write(file, "");
        }
        machine
    }

    fn path(&self, relative: &str) -> PathBuf {
        self.folder.path().canonicalize().unwrap().join("home").join(relative)
    }

    fn write(&self, relative: &str, text: &str) {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    }

    /// `~` in a value stands for the home.
    fn project(&self, root: &str, variables: &[(&str, &str)]) -> Confinement {
        let home = self.path("").canonicalize().unwrap();
        let expand = |&(name, value): &(&str, &str)| {
            (name.to_owned(), value.replace('~', home.to_str().unwrap()))
        };
        let variables = variables.iter().map(expand).collect();
        Confinement::for_user(
            &home,
            &self.path(root),
            &self.sandbox,
            variables,
            &self.path("state/cache"),
        )
        .unwrap()
    }

    fn reachable<'a>(&self, project: &Confinement, files: &[&'a str]) -> Vec<&'a str> {
        let grants = [project.readable(), project.writable()].concat();
        files
            .iter()
            .copied()
            .filter(|file| grants.iter().any(|grant| self.path(file).starts_with(grant)))
            .collect()
    }
}

#[test]
fn toolchains_are_readable_and_what_lies_beside_them_is_not() {
    let open = [
        ".cargo/bin/cargo",
        ".rustup/toolchains/a",
        "bin/tool",
        ".local/lib/a",
        "node/lib/a",
        "linked/lib/a",
    ];
    let shut = [
        ".cargo/credentials.toml",
        ".npmrc",
        ".ssh/key",
        ".local/share/keyrings/a",
        "lib/a",
        "node/etc/npmrc",
        "work/other/.git/HEAD",
        "work/other/bin/run",
        "notes/bin/a",
    ];
    let all = [&open[..], &shut].concat();
    let machine =
        Machine::with(&[&all[..], &[".local/bin/a", "node/bin/node", "linked/bin/a"]].concat());
    symlink(machine.path("linked/bin/a"), machine.path("bin/link")).unwrap();
    // A command could have left this one.
    symlink(machine.path("notes/bin"), machine.path("work/app/bin")).unwrap();
    let path = ".::/:~:~/bin:~/work:~/.cargo/bin:~/.local/bin:~/node/bin:\
                ~/work/other/bin:~/work/app/bin:/usr/bin";
    let project =
        machine.project("work/app", &[("PATH", path), ("JAVA_HOME", "~"), ("GOROOT", "~/.ssh")]);
    assert_eq!(machine.reachable(&project, &all), open);
}

#[test]
fn private_folders_are_cut_out_of_a_grant() {
    let files = ["data/a", "data/deep/b", "data/deep/ours/token", "state/token", "state/cache/a"];
    let mut machine = Machine::with(&files);
    machine.sandbox.write = vec![machine.path("data")];
    machine.sandbox.read = vec![machine.path(""), machine.path("state/token")];
    machine.sandbox.private =
        ["data/deep/ours", "state", "data/later"].map(|path| machine.path(path)).into();
    let project = machine.project("work/app", &[]);
    let asked = [&files[..], &["data/later/config.toml"]].concat();
    assert_eq!(machine.reachable(&project, &asked), ["data/a", "data/deep/b", "state/cache/a"]);
}

#[test]
fn a_git_directory_elsewhere_is_granted_only_if_it_points_back() {
    let machine = Machine::with(&[
        "main/.git/HEAD",
        "main/.git/objects/a",
        "main/sub/a",
        ".git/HEAD",
        "module/a",
    ]);
    let is_granted = |root| {
        machine
            .project(root, &[])
            .writable()
            .iter()
            .any(|path| path.starts_with(machine.path("main/.git")))
    };
    assert!(is_granted("main/sub"));
    assert_eq!(
        machine.project("work/app", &[]).outer_git_directory(),
        None,
        "the home's own repository"
    );

    machine.write("work/app/.git", "gitdir: ../../main/.git\n");
    assert!(!is_granted("work/app"));
    machine.write("work/app/.git", "gitdir: ../../main/.git/worktrees/app\r\n");
    machine.write("main/.git/worktrees/app/gitdir", machine.path("main/.git").to_str().unwrap());
    assert!(!is_granted("work/app"));
    machine
        .write("main/.git/worktrees/app/gitdir", machine.path("work/app/.git").to_str().unwrap());
    assert!(is_granted("work/app"));

    machine.write("module/.git", "gitdir: ../main/.git/modules/module\n");
    for file in ["HEAD", "objects/a", "config"] {
        machine.write(
            &format!("main/.git/modules/module/{file}"),
            "[core]\nworktree = ../../../../module\n",
        );
    }
    assert!(is_granted("module"));
}

#[test]
fn only_allowlisted_variables_without_credentials_pass() {
    let mut machine = Machine::with(&[".rustup/a"]);
    machine.sandbox.variables = vec!["DATABASE_URL".to_owned(), "OPENCODE_MCP_TOKEN".to_owned()];
    let offered = [
        ("AWS_SECRET_ACCESS_KEY", "a"),
        ("BUN_OPTIONS", "--preload a"),
        ("DATABASE_URL", "postgres://a:b@c"),
        ("GIT_AUTHOR_EMAIL", "a@example.com"),
        ("HTTPS_PROXY", "http://a:b@c"),
        ("HTTP_PROXY", "a:b@c:80"),
        ("LC_ALL", "C"),
        ("OPENCODE_MCP_TOKEN", "a"),
        ("PATH", ".:/bin"),
        ("https_proxy", "http://c"),
    ];
    let passed = machine.project("work/app", &offered).variables;
    let names: Vec<_> = passed.keys().collect();
    assert_eq!(
        names,
        ["DATABASE_URL", "GIT_AUTHOR_EMAIL", "LC_ALL", "PATH", "RUSTUP_HOME", "https_proxy"]
    );
    assert_eq!(passed["PATH"], "/bin");
}

#[test]
fn package_settings_are_copied_without_their_secrets() {
    let machine = Machine::with(&[]);
    machine.write(
        ".npmrc",
        "\u{feff}@a:registry=https://a.test/\r\n//a.test/:_authToken=b\r\nproxy=http://a:b@c\r\n",
    );
    machine.write(".cargo/config.toml", "[registry]\ntoken = \"a\"\n");
    let project = machine.project("work/app", &[]);
    let copied = project.seeds.iter().filter(|seed| !seed.path.ends_with(".gitconfig"));
    assert_eq!(
        copied.map(|seed| &seed.text).collect::<Vec<_>>(),
        ["@a:registry=https://a.test/\n"]
    );
    assert!(machine.reachable(&project, &[".cargo/config.toml"]).is_empty());
}
