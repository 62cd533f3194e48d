//! The calls that real git makes.

use super::Scene;

/// `../origin` is bare. `../lib` is plain, and `../rich` has protected files.
const REMOTES: &str = "
    git init -q --bare ../origin
    for name in lib rich; do git init -q ../$name; echo > ../$name/file; done
    (cd ../rich; mkdir .vscode sub; touch .envrc .vscode/tasks.json sub/.mcp.json)
    for name in lib rich; do git -C ../$name add .; git -C ../$name commit -qm one; done";

#[test]
fn daily_git_needs_no_question() {
    let scene = Scene::new(&format!("{REMOTES}; git config alias.hi '!echo'"));
    for script in [
        "git init; git init fresh; git init --bare fixture.git; git clone ../lib copy",
        "mv copy moved; rm -rf moved fresh fixture.git",
        "git remote add origin ../origin; git push -u origin main; git push origin main:config",
        "git fetch; git switch --track origin/config; git branch -m hooks/x; git switch main",
        "git remote add b git@example.com:a/b; git remote set-url b 'ssh://[::1]/b'",
        "git remote rename b c; git remote remove c; git config user.name B",
        "git config pull.rebase true; git pull; git tag -am v v; git branch -D hooks/x",
        "echo 2 > a; git stash; git stash pop; git commit -am two; git gc --prune=now",
        "git switch -c side HEAD~; echo > b; git add b; git commit -m b; git rebase main",
        "GIT_SEQUENCE_EDITOR='sed -i s/pick/reword/' git rebase -i HEAD~",
        "git switch -c clash main~; echo 3 > a; git commit -am three; ! git rebase main",
        "git add a; git rebase --continue; git cherry-pick side; git reset --hard main",
        "git sparse-checkout set docs; git sparse-checkout disable; git clean -fdx",
    ] {
        scene.check(script, &[]);
    }
}

#[test]
fn submodules_and_worktrees_need_one_answer() {
    let scene = Scene::new(REMOTES);
    scene
        .check("git submodule add \"$PWD/../lib\" deps/lib; git commit -m lib", &["deps/lib/.git"]);
    scene.check("git submodule deinit --all; git submodule update --init", &["deps/lib/.git"]);
    scene.check("git submodule update --init; git submodule sync; git status", &[]);
    scene.check("git clone . copy; cd copy; git submodule update --init", &["lib/.git"]);
    scene.check("git clone --recurse-submodules . again", &["lib/.git"]);
    scene.check("git worktree add inner; git worktree move inner other", &["inner/.git"]);
    scene.check("git worktree add $TMPDIR/outer", &["outer/commondir"]);
    scene.check("git worktree remove other; rm -rf $TMPDIR/outer; git worktree prune", &[]);
    scene.check("git -C deps/lib config core.fsmonitor x", &[".git/modules/deps/lib/config"]);
    scene.check("echo > .git/modules/deps/lib/hooks/post-checkout", &["hooks/post-checkout"]);
}

#[test]
fn a_checkout_that_brings_protected_files_needs_one_answer() {
    let scene = Scene::new(REMOTES);
    scene.check("git clone ../rich copy", &["copy/.envrc"]);
    scene.check("git -C copy worktree add ../second", &["second/.git"]);
    scene.check("git fetch ../rich main:rich; git switch rich; git switch main", &["root/.envrc"]);
    scene.check("git submodule add \"$PWD/../rich\" module", &["module/.git"]);
    let script = "git clone ../rich third; echo > .mcp.json; echo > third/.git/hooks/x";
    scene.check(script, &["third/.envrc", "root/.mcp.json", "hooks/x"]);
}

#[test]
fn a_setting_that_runs_something_is_shown_and_asked_for_each_time() {
    let scene = Scene::new("git config core.sshCommand ssh");
    let script = "git config core.fsmonitor ./x; git config --unset core.sshCommand
        git remote add e 'ext::sh -c x'; git config include.path ../more";
    let details: Vec<_> = scene.run(script).into_iter().flat_map(|it| it.detail).collect();
    let expected = [
        r#"+ core.fsmonitor = "./x""#,
        r#"- core.sshcommand = "ssh""#,
        r#"+ remote.e.url = "ext::sh -c x""#,
        r#"+ include.path = "../more""#,
    ];
    assert_eq!(details, expected);
}

#[test]
fn settings_that_could_change_after_the_judgement_ask() {
    let scene = Scene::new("");
    scene.check("cp .git/config new; mv new .git/config", &[]);
    for script in [
        "echo >> .git/config",
        "cp .git/config new; exec 3>> new; mv new .git/config",
        "cp .git/config new; ln new twin; mv new .git/config",
        "echo '[broken' > new; mv new .git/config",
    ] {
        scene.check(script, &[".git/config"]);
    }
}

#[test]
fn planted_repositories_ask() {
    let scene = Scene::new("printf '[core]\\nfsmonitor = x\\n' > ../tmp/evil");
    for (script, path) in [
        ("git init n; git -C n config core.fsmonitor x", "n/.git/config"),
        ("git init $TMPDIR/m; cp ../tmp/evil $TMPDIR/m/.git/config; mv $TMPDIR/m .", ".git/config"),
        ("git init node_modules/p; cp ../tmp/evil node_modules/p/.git/config", ".git/config"),
        ("mkdir -p b/objects b/refs; cp ../tmp/evil b/config; echo > b/HEAD", "b/config"),
        ("git init --bare c; echo > c/hooks/update", "c/hooks/update"),
        ("mkdir p; echo gitdir: $TMPDIR/g > p/.git", "p/.git"),
        ("git init w; git -C w config core.worktree $HOME", "w/.git/config"),
        ("ln -s $TMPDIR .git/modules", ".git/modules"),
        ("echo $TMPDIR > .git/commondir", ".git/commondir"),
        ("echo > .git/HEAD; mkdir objects refs; echo > HEAD", "root/HEAD"),
    ] {
        scene.check(script, &[path]);
    }
}

#[test]
fn a_forged_worktree_or_submodule_asks() {
    let scene = Scene::new("mkdir -p m n .git/worktrees/w");
    let listing = "git config -f .gitmodules submodule.m.path m";
    scene.check(&format!("{listing}; echo gitdir: $TMPDIR/g > m/.git"), &["m/.git"]);
    let notice = "echo $PWD/n/.git > .git/worktrees/w/gitdir";
    scene.check(&format!("{notice}; echo gitdir: $TMPDIR/g > n/.git"), &["n/.git"]);
    scene.check(&format!("{notice}; echo $TMPDIR/g > .git/worktrees/w/commondir"), &["commondir"]);
}

#[test]
fn an_answer_for_many_files_ends_at_a_pause_unless_a_checkout_is_under_way() {
    let scene = Scene::new(REMOTES);
    let script = "git clone ../rich copy; touch pause
        touch .git/index.lock .envrc pause .mcp.json; rm .git/index.lock";
    scene.check(script, &["copy/.envrc", "root/.envrc"]);
    scene.check("rm .envrc; touch pause; rm .mcp.json", &[".envrc", ".mcp.json"]);
    let script = "git clone -n --separate-git-dir .git/module ../rich module; touch pause
        git -C module checkout main";
    scene.check(script, &["module/.git"]);
}

#[test]
fn an_exec_in_a_rebase_asks_once() {
    let scene = Scene::new("for n in 2 3 4; do echo $n > a; git commit -qam $n; done");
    scene.check("git rebase --exec true HEAD~3", &["git-rebase-todo"]);
    scene.check("GIT_SEQUENCE_EDITOR='sed -i 1s/pick/edit/' git rebase -i HEAD~3", &[]);
    scene.check("sed -i '1i\\  x true' .git/rebase-merge/git-rebase-todo", &["git-rebase-todo"]);
    scene.check("echo exec pwd >> .git/rebase-merge/git-rebase-todo", &["git-rebase-todo"]);
    scene.check("git rebase --continue", &[]);
}

#[test]
fn hook_folders_and_included_files_are_found_in_the_settings() {
    let scene = Scene::new(
        "git config include.path ../team.cfg; git config -f team.cfg core.hooksPath tools/hooks
        git config --global core.hooksPath .githooks
        git config --global includeIf.onbranch:x.path '~/../root/mine.cfg'
        git init -q sub; git -C sub config core.hooksPath own",
    );
    for path in ["team.cfg", "tools/hooks/pre-push", ".githooks/x", "mine.cfg", "sub/own/x"] {
        assert!(scene.tool_asks(path), "{path}");
        scene.check(&format!("mkdir -p $(dirname {path}); echo >> {path}"), &[path]);
    }
    scene.check("git config core.hooksPath new; mkdir new; echo > new/x", &["config", "new/x"]);
    // As `git lfs track` does.
    scene
        .check("cd .git/hooks; touch pre-push post-checkout post-commit post-merge", &["pre-push"]);
}

#[test]
fn a_git_directory_outside_the_root_is_watched() {
    let mut scene = Scene::new("git worktree add -q ../linked");
    scene.open("linked", Some("root/.git"));
    scene.check("echo 2 > a; git commit -am two; git config user.name B; git gc", &[]);
    scene.check("git config core.pager ./x", &["root/.git/config"]);
    scene.check("echo > ../root/.git/hooks/x", &["hooks/x"]);
    scene.check("echo ../.. > ../root/.git/worktrees/linked/commondir", &["commondir"]);
    scene.check("rm .git", &["linked/.git"]);
}
