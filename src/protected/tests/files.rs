//! Protected names, and the ways to reach them.

use super::Scene;
use crate::protected::Group;

fn write(path: &str) -> String {
    format!("mkdir -p \"$(dirname '{path}')\"; echo x > '{path}'\n")
}

#[test]
fn tools_and_commands_share_one_list_at_any_depth_and_in_any_case() {
    let scene = Scene::new("");
    let protected = ".mcp.json .envrc .claude/settings.local.json sub/opencode.json a1/b/.ENVRC \
        .opencode/node_modules/x/index.js .VSCode/Tasks.json x.code-workspace .idea/a/b.xml \
        mise.local.toml .config/mise/config.toml .nvim.lua .zſhrc .git/hooks/pre-commit";
    let protected: Vec<_> = protected.split_whitespace().collect();
    let ordinary = ".gitignore .github/ci.yml src/hooks/use.ts src/config HEAD .envrc.example \
        .vscode/extensions.json .claude/notes.md AGENTS.md node_modules/x/.vscode/settings.json \
        env/lib/site-packages/x/.envrc promise.toml bin/mise";
    let ordinary: Vec<_> = ordinary.split_whitespace().collect();
    let asked: Vec<_> =
        protected.iter().chain(&ordinary).copied().filter(|path| scene.tool_asks(path)).collect();
    assert_eq!(asked, protected);
    let script: String = protected.iter().chain(&ordinary).map(|path| write(path)).collect();
    scene.check(&script, &protected);
    assert!(scene.tool_asks(".git/info/exclude"));
    scene.check("echo x > .git/info/exclude; echo x > .git/hooks/update.sample", &[]);
}

#[test]
fn nothing_outside_the_project_is_asked_about() {
    let scene = Scene::new("");
    let script = "cd $TMPDIR; git init -q r; cd r; git config core.fsmonitor x; echo > .envrc
        echo > .git/hooks/pre-commit; cd ..; mv r s; rm -rf s";
    scene.check(script, &[]);
    assert!(!scene.protected.tool_change(&[scene.top.join("tmp/r/.git/config")]));
}

#[test]
fn every_way_onto_a_protected_name_asks() {
    let scene = Scene::new("echo x > .envrc; mkdir .idea; echo > .idea/run");
    for (script, path) in [
        ("echo y > b; mv b .mcp.json", ".mcp.json"),
        ("ln a .exrc", ".exrc"),
        ("ln .envrc alias; rm alias", ".envrc"),
        ("ln .envrc $TMPDIR/alias", ".envrc"),
        ("ln -s nowhere .bashrc", ".bashrc"),
        ("mkfifo .zshrc", ".zshrc"),
        ("ln -s .envrc door; echo y > door", ".envrc"),
        ("sed -i s/y/z/ .envrc", ".envrc"),
        ("chmod +x .idea/run", ".idea/run"),
        ("mkdir v; echo > v/tasks.json; mv v .vscode", ".vscode/tasks.json"),
        ("mkdir c; ln -s c .claude", ".claude"),
        ("mkdir -p $TMPDIR/d/e; echo > $TMPDIR/d/e/.envrc; mv $TMPDIR/d d", "d/e/.envrc"),
        ("mkdir $TMPDIR/l; echo > $TMPDIR/l/.envrc; ln -s $TMPDIR/l l", "l/.envrc"),
        ("mkdir -p node_modules/p; echo > node_modules/p/.envrc; mv node_modules/p p", "p/.envrc"),
        ("mv .git/hooks/update.sample .git/hooks/update", "hooks/update"),
        ("mv .envrc elsewhere", ".envrc"),
    ] {
        scene.check(script, &[path]);
    }
    scene.check("chmod -R u+w .; mkdir -p .zed; rmdir .zed; rm -f .nvim.lua; cat .idea/run", &[]);
}

#[test]
fn what_a_protected_link_leads_to_is_protected() {
    let scene = Scene::new(
        "mkdir -p scripts shared sub/conf; ln -s hop .envrc; ln -s scripts/env hop
        ln -s ../../scripts/hook .git/hooks/pre-commit; ln -s shared .vscode
        ln -s conf/mcp sub/.mcp.json; ln -s ../root/bashrc ../home/.bashrc",
    );
    for path in ["scripts/env", "scripts/hook", "shared/tasks.json", "sub/conf/mcp", "bashrc"] {
        assert!(scene.tool_asks(path), "{path}");
        scene.check(&write(path), &[path]);
    }
    scene.check("echo > scripts/other; echo > shared/extensions.json", &[]);
    scene.check("rm hop", &["hop"]);
    scene.check("ln -s fresh .exrc; echo > fresh", &[".exrc", "fresh"]);
    scene.check("rm -r sub/conf; ln -s ../scripts sub/conf", &["sub/conf/mcp", "sub/conf"]);
}

#[test]
fn removing_or_moving_a_whole_folder_needs_one_answer() {
    let fill = "mkdir -p d/.idea d/e; touch d/.idea/x d/.envrc d/e/.mcp.json .git/hooks/x";
    let scene = Scene::new(fill);
    let asked = scene.run("mv d moved");
    assert_eq!(asked.len(), 1);
    assert!(matches!(&asked[0].group, Group::Exactly(path, _) if path.ends_with("moved")));
    let asked = scene.run("rm -rf moved .git; echo > .envrc");
    let groups: Vec<_> = asked.into_iter().map(|concern| concern.group).collect();
    assert_eq!(groups, [Group::Removals, Group::Path(scene.root().join(".envrc"))]);
}

#[test]
fn a_hard_link_to_a_protected_file_is_protected() {
    let scene = Scene::new(
        "mkdir -p sub/deep node_modules; touch sub/deep/.envrc .git/hooks/x
        ln sub/deep/.envrc h; ln .git/hooks/x node_modules/h; ln a plain",
    );
    assert_eq!(["h", "node_modules/h", "plain"].map(|it| scene.tool_asks(it)), [true, true, false]);
    scene.check("echo x >> plain; ln h i; mv i j; rm j", &[]);
    for script in ["echo x >> h", "chmod +x h", "ln h $TMPDIR/i", "mv h $TMPDIR/j"] {
        scene.check(script, &["sub/deep/.envrc"]);
    }
    scene.check("echo x >> node_modules/h", &["hooks/x"]);
}
