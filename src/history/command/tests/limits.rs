//! What cannot be kept, what is large, and what ages out.

use std::os::unix::fs::FileExt;

use super::*;
use crate::history::command::budget::Budget;
use crate::history::objects::{hash_file, object_id};
use crate::history::prune::{LIMITS, Limits, prune_to};
use crate::history::sweep::BulkLimits;

#[test]
fn past_the_budget_a_call_is_held_until_a_person_allows_it() {
    let project = Project::with(&[("folder/one", "1"), ("large", &"x".repeat(20_000))]);
    project.run(|command| {
        command.record.paths.keeper.budget = Budget::of(10_000);
        let call = FileCall::Remove { path: project.path("large") };
        let failure = command.record.before(&call).unwrap_err();
        assert_eq!(failure.path, project.path("large"));
        assert!(failure.reason.contains("kept for one command"), "{failure}");
        command.record.give_up(&call);
        command.remove("large");
        command.remove("folder/one");
    });
    assert_eq!(project.story(), ["folder/one: 1 > -"]);
    assert_eq!(project.remarks(), ["large was not kept: a person allowed it"]);
}

#[test]
fn a_damaged_database_or_state_directory_holds_a_removal_but_no_creation() {
    for (damage, reason) in [
        ("echo junk | tee ../state/state.db > ../state/state.db-wal", "database cannot be used"),
        ("touch ../state/history", "cannot make the private folder"),
    ] {
        let project = Project::with(&[("file", "1")]);
        project.shell(damage);
        let mut command = project.command();
        command.mkdir("folder");
        command.write("new", "2");
        command.write("new", "3");
        let failure = command.record.before(&FileCall::Remove { path: project.path("file") });
        assert!(failure.clone().unwrap_err().reason.contains(reason), "{failure:?}");
    }
}

#[test]
fn a_busy_database_holds_nothing() {
    let project = Project::with(&[("file", "1")]);
    let rival = Store::open(project.store.dir()).unwrap();
    let mut command = project.command();
    rival.with(|database| database.execute_batch("BEGIN EXCLUSIVE")).unwrap();
    command.remove("file");
    drop(rival);
    command.finish();
    assert_eq!(project.story(), ["file: 1 > -"]);
}

#[test]
fn a_sparse_file_keeps_its_holes_and_its_id_ignores_them() {
    let project = Project::with(&[]);
    let make = |name: &str, length: u64| {
        let file = fs::File::create_new(project.path(name)).unwrap();
        file.set_len(length).unwrap();
        file.write_all_at(b"text", length / 3).unwrap();
        file
    };
    let id = hash_file(&make("huge", 100 << 30)).unwrap();
    project.run(|command| command.write("huge", ""));
    let versions = VersionStore::hold(&project.store).unwrap();
    assert_eq!(project.rows()[0][0].before.unwrap().id, id);
    let copy = make("copy", 12);
    versions.copy_to(&id, &copy).unwrap();
    assert_eq!((hash_file(&copy).unwrap(), versions.size(&id).unwrap()), (id, 100 << 30));
    assert!(copy.metadata().unwrap().blocks() < 1000);

    let holed = hash_file(&make("holed", 33 << 20)).unwrap();
    let mut bytes = fs::read(project.path("holed")).unwrap();
    assert_eq!(object_id(&bytes), holed);
    bytes.rotate_right(1 << 20);
    assert_ne!(object_id(&bytes), holed);
}

#[test]
fn build_output_ages_out_first_and_pushes_no_source_out() {
    let project = Project::with(&[(".gitignore", "/dist\n.env\n"), (".env", "1"), ("dist/c", "")]);
    project.run(|command| {
        command.write("source", "2");
        command.remove(".env");
        command.write("dist/a", vec![b'x'; 2 << 20]);
    });
    for round in 0..6 {
        project.run(|command| command.write("dist/b", round.to_string().repeat(1000)));
    }
    let bulk = BulkLimits { bytes: 15_000, changes: 2 };
    prune_to(&project.store, &Limits { changes: 1, change_bytes: 100, bulk, ..LIMITS }).unwrap();
    let story = project.story();
    assert_eq!((story.len(), story[0].as_str()), (3, ".env: 1 > -, source: - > 2"));
    assert_eq!(project.remarks()[0], "its changes to ignored or large files have aged out");
    assert_eq!(project.files_in_state("versions"), 5);

    prune_to(&project.store, &Limits { age: 0, ..LIMITS }).unwrap();
    assert_eq!(project.files_in_state(""), 0);
}

#[test]
fn build_output_pushes_out_no_ignored_file_of_the_users() {
    let project = Project::with(&[(".gitignore", "*.db\n*.o\n"), ("x.db", "mine")]);
    let limits = Limits { bulk: BulkLimits { bytes: 15_000, changes: 2 }, ..LIMITS };
    project.run(|command| command.remove("x.db"));
    for size in [1, 2, 3, 4, 20_000, 5, 6] {
        project.run(|command| command.write("out.o", "x".repeat(size)));
        prune_to(&project.store, &limits).unwrap();
        let story = project.story();
        assert_eq!(story[0], "x.db: mine > -");
        assert!(story.len() <= 3 && story.last().unwrap().ends_with(&"x".repeat(size)));
    }
}

#[test]
fn small_sources_are_no_bulk_beside_a_flood() {
    let project = Project::with(&[("source", "1")]);
    let names = ["a", "b", "c", "d", "e"];
    names.iter().for_each(|name| project.put(name, vec![b'x'; 15 << 20]));
    project.run(|command| names.iter().chain(&["source"]).for_each(|name| command.remove(name)));
    let marks: Vec<bool> = project.column("SELECT bulk FROM steps ORDER BY path");
    assert_eq!(marks, [true, true, true, true, true, false]);
}
