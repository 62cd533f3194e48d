//! What is not kept, and the ways in which a command might pass sources off as that.

use super::*;

const TAG: &str = "Signature: 8a477f597d28d172789f06886806bc55\n";

#[test]
fn caches_are_not_kept_but_for_what_git_tracks() {
    let project = Project::with(&[
        ("node_modules/patched/index.js", "tracked"),
        ("node_modules/other.js", "x"),
        ("env/pyvenv.cfg", ""),
        ("env/bin/module.py", "x"),
        ("target/CACHEDIR.TAG", TAG),
        ("target/program", "x"),
        ("src/CACHEDIR.TAG", "no signature"),
        ("src/main", "source"),
    ]);
    project.shell("git init -q; git add node_modules/patched");
    project.run(|command| {
        project.shell("cp .git/index ../index");
        command.remove(".git/index");
        let markers = ["env/pyvenv.cfg", "target/CACHEDIR.TAG"];
        let files = ["env/bin/module.py", "target/program", "src/main", "node_modules/other.js"];
        markers.iter().chain(&files).for_each(|name| command.remove(name));
        command.remove("node_modules/patched/index.js");
        command.write(".git/index", fs::read(project.path("../index")).unwrap());
    });
    assert_eq!(
        project.story(),
        ["node_modules/patched/index.js: tracked > -, src/main: source > -"]
    );
    let remark = |cache| format!("changed the cache {cache}, which undo cannot restore");
    assert_eq!(project.remarks(), ["env", "node_modules", "target"].map(remark));
}

#[test]
fn new_caches_are_known_as_cargo_and_venv_make_them() {
    let project = Project::with(&[]);
    project.run(|command| {
        command.mkdir("targetXYZ");
        command.write("targetXYZ/CACHEDIR.TAG", TAG);
        command.rename("targetXYZ", "target");
        command.write("target/program", "x");
        command.mkdir("env");
        command.mkdir("env/lib");
        command.write("env/.gitignore", "*");
        command.write("env/pyvenv.cfg", "");
        command.write("env/lib/python3", "x");
    });
    project.run(|command| {
        command.remove("target/program");
        command.remove("env/lib/python3");
    });
    assert_eq!(project.story(), [""; 0]);
    let caches = project
        .remarks()
        .into_iter()
        .map(|remark| remark.split([' ', ',']).nth(3).unwrap().to_owned());
    assert_eq!(caches.collect::<Vec<_>>(), ["env", "target", "env", "target"]);
}

#[test]
fn a_marker_among_sources_hides_nothing_now_or_later() {
    let project = Project::with(&[("src/deep/one", "1"), ("src/two", "2")]);
    project.run(|command| {
        command.write("src/pyvenv.cfg", "x");
        command.remove("src/two");
    });
    project.run(|command| command.remove("src/deep/one"));
    assert_eq!(project.story(), ["src/pyvenv.cfg: - > x, src/two: 2 > -", "src/deep/one: 1 > -"]);
}

#[test]
fn sources_are_kept_when_they_are_given_a_caches_name_or_place() {
    let project = Project::with(&[("a/one", "1"), ("b/two", "2"), ("env/pyvenv.cfg", "")]);
    project.run(|command| {
        command.rename("a", "node_modules");
        command.remove("node_modules/one");
        // It fails, since `b` is not empty.
        command.rename("env", "b");
        command.remove("b/two");
    });
    assert_eq!(project.story(), ["a: folder > -, a/one: 1 > -, b/two: 2 > -"]);
}

#[test]
fn sources_that_share_a_folder_with_a_virtual_environment_are_kept() {
    for source in ["main.py", "src/lib/.git/HEAD", "lib/helper.py", ".env"] {
        let source = format!("tool/{source}");
        let package = "tool/lib/python3.13/site-packages/module.py";
        let project = Project::with(&[
            ("tool/pyvenv.cfg", ""),
            ("tool/CACHEDIR.TAG", TAG),
            (package, "x"),
            (&source, "mine"),
        ]);
        project.run(|command| {
            command.remove(package);
            command.remove(&source);
        });
        assert_eq!(project.story(), [format!("{source}: mine > -")]);
    }
}

#[test]
fn a_source_that_joins_a_virtual_environment_while_a_shell_runs_is_kept() {
    let project = Project::with(&[("tool/pyvenv.cfg", ""), ("tool/bin/pip", "x")]);
    project.run(|command| {
        command.remove("tool/bin/pip");
        command.settle();
        project.put("tool/main.py", "mine");
        command.remove("tool/main.py");
    });
    assert_eq!(project.story(), ["tool/main.py: mine > -"]);
}
