//! Commands that run on, and those that are cut off.

use super::*;
use crate::history::command::spool::spools_of;

#[test]
fn the_users_edit_after_a_pause_is_not_the_commands() {
    let project = Project::with(&[("file", "1")]);
    project.run(|command| {
        command.write("file", "2");
        command.settle();
        assert!(!command.record.is_unsettled());
        project.put("file", "user");
        command.write("file", "3");
        command.settle();
        project.put("file", "user again");
    });
    assert_eq!(project.story(), ["file: 1 > 2", "file: user > 3"]);
}

#[test]
fn processes_that_rewrite_a_file_in_turns_keep_one_row_and_two_versions_each() {
    let project = Project::with(&[("one", "first"), ("other", "second")]);
    let mut processes = [("one", project.command()), ("other", project.command())];
    for round in 0..20 {
        for (name, process) in &mut processes {
            process.write(name, format!("{name} {round}"));
            process.settle();
        }
    }
    assert_eq!(project.story(), ["one: first > one 19", "other: second > other 19"]);
    assert_eq!(project.files_in_state("versions"), 4);
}

#[test]
fn a_file_that_is_open_for_writing_carries_over() {
    let project = Project::with(&[("log", "old")]);
    let mut process = project.command();
    process.write("log", "");
    let mut log = fs::OpenOptions::new().append(true).open(project.path("log")).unwrap();
    process.write("done", "1");
    process.settle();
    assert!(process.record.is_unsettled());
    assert_eq!(project.story(), ["done: - > 1"]);

    std::io::Write::write_all(&mut log, b"new").unwrap();
    drop(process);
    assert_eq!(project.story(), ["done: - > 1, log: old > new"]);
    assert_eq!(project.column::<String>("SELECT outcome FROM jobs"), ["interrupted"]);
}

#[test]
fn the_names_of_a_file_carry_over_together() {
    for busy in ["file", "twin"] {
        let project = Project::with(&[("file", "1")]);
        project.run(|command| {
            command.link("file", "twin");
            command.record.set_aside(&|path| path.ends_with(busy));
            command.write(busy, "2");
        });
        assert_eq!(project.story(), ["file: 1 > 2, twin: - > 2"], "{busy}");
    }
}

#[test]
fn an_edit_between_the_end_and_storing_is_not_the_commands() {
    let project = Project::with(&[("file", "1")]);
    let mut command = project.command();
    command.write("file", "2");
    let finished = command.record.finish();
    project.put("file", "user");
    finished.store().unwrap();
    assert_eq!(project.story(), ["file: 1 > ?"]);
}

#[test]
fn the_next_command_stores_the_last_one_before_it_destroys_anything() {
    let project = Project::with(&[]);
    let mut first = project.command();
    first.write("file", "1");
    drop(first.record.finish());
    project.run(|command| command.remove("file"));
    assert_eq!(project.story(), ["file: - > 1", "file: 1 > -"]);
}

#[test]
fn a_spool_that_is_stored_again_or_cut_short_gives_the_same_row() {
    let project = Project::with(&[("edited", "1"), ("removed", "2")]);
    let mut command = project.command();
    command.write("edited", "3");
    command.remove("removed");
    drop(command.record.finish());
    let spools = spools_of(&project.store, project.workspace.project).display().to_string();
    project.shell(&format!("cp -r {spools}/* ../spool"));
    for cut in [0, 0, 1, 100] {
        assert_eq!(project.story(), ["edited: 1 > 3, removed: 2 > -"]);
        project.shell(&format!("cp -r ../spool {spools}; truncate -s -{cut} {spools}/spool/log"));
    }
    project.store.with(|database| database.execute("DELETE FROM changes", [])).unwrap();
    assert_eq!(project.story(), ["edited: 1 > 3, removed: 2 > -"]);
}

#[test]
fn taking_away_the_owners_access_loses_no_version() {
    let project = Project::with(&[("file", "1"), ("folder/inner", "2")]);
    project.run(|command| {
        command.write("folder/inner", "3");
        command.chmod("folder", 0o000);
        command.write("file", "4");
        command.chmod("file", 0o000);
        command.settle();
        command.remove("file");
    });
    project.shell("chmod 755 folder");
    assert_eq!(project.story(), ["folder/inner: 2 > 3, file: 1 > -, folder: folder > folder"]);
}

#[test]
fn a_file_that_came_and_went_over_a_pause_is_no_change() {
    let project = Project::with(&[]);
    let changed = project.run(|command| {
        command.write("lock", "1");
        command.settle();
        command.remove("lock");
    });
    assert_eq!((changed.count, project.rows().len()), (0, 0));
    assert_eq!(project.files_in_state(""), 0);
}

#[test]
fn a_command_may_remove_what_the_last_made_while_that_is_being_stored() {
    let project = Project::with(&[]);
    let names: Vec<_> = (100..300).map(|number| number.to_string()).collect();
    let mut first = project.command();
    names.iter().for_each(|name| first.write(name, name));
    let finished = first.record.finish();
    std::thread::scope(|scope| {
        scope.spawn(|| finished.store().unwrap());
        project.run(|command| names.iter().rev().for_each(|name| command.remove(name)));
    });
    let tell = |step: fn(&String) -> String| names.iter().map(step).collect::<Vec<_>>().join(", ");
    let made = tell(|name| format!("{name}: - > {name}"));
    assert_eq!(project.story(), [made, tell(|name| format!("{name}: {name} > -"))]);
}
