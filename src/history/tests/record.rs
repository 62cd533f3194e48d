use super::*;
use crate::history::prune::{LIMITS, Limits, prune_to};

fn entry(job: &JobRef, outcome: &str) -> Entry {
    let (tool, summary, time) = ("edit".to_owned(), "é".repeat(600), jiff::Timestamp::now());
    Entry {
        job: job.clone(),
        time,
        tool,
        summary,
        approver: None,
        outcome: outcome.to_owned(),
        exit: None,
    }
}

#[test]
fn the_log_is_found_from_a_subfolder_and_followed() {
    let project = Project::with(&[("sub/old", "text\n")]);
    let (moved, slow) =
        (project.commit(project.rename("sub/old", "sub/new", "more\n")), project.job("turn"));
    project.workspace.record(&[entry(&moved, "completed"), entry(&slow, "running")]).unwrap();
    let (history, mut cursor) =
        (History::find(&project.store, &project.path("sub")).unwrap(), Cursor::default());
    let log = history.log(&mut cursor, 10).unwrap();
    let file = ChangedFile {
        path: project.path("sub/new"),
        moved_from: Some(project.path("sub/old")),
        kind: ChangeKind::Move,
    };
    assert_eq!((log.len(), &log[0].files, log[0].entry.summary.len()), (2, &vec![file], 1000));
    assert!(
        history.show_job(&moved.job_id).unwrap().1.files[0]
            .patch
            .ends_with("@@ -1,1 +1,1 @@\n-text\n+more\n")
    );
    assert_fails(history.show_job("job-"), "several jobs");
    assert_fails(history.show_job("%"), "has no job");

    assert!(history.log(&mut cursor, 10).unwrap().is_empty());
    project.workspace.record(&[entry(&slow, "awaiting_permission")]).unwrap();
    project.undo(None, Span::Job).unwrap();
    let tools: Vec<_> =
        history.log(&mut cursor, 1).unwrap().into_iter().map(|line| line.entry.tool).collect();
    assert_eq!(tools, ["edit", "undo"]);

    recover(&project.store, project.instance.id()).unwrap();
    let log = history.log(&mut Cursor::default(), 10).unwrap();
    assert_eq!(
        (log[0].undone, log[1].entry.outcome.as_str(), log[2].files[0].kind),
        (true, "interrupted", ChangeKind::Move)
    );
}

#[test]
fn pruning_bounds_rows_and_objects_and_what_is_kept_can_be_undone() {
    let project = Project::with(&[]);
    for round in 10..30 {
        let job = project.commit(vec![project.write("file", round.to_string())]);
        project
            .workspace
            .record(&[entry(&job, "completed"), entry(&project.job("turn"), "completed")])
            .unwrap();
    }
    let kept = |limits| {
        prune_to(&project.store, &limits).unwrap();
        let objects = tree_of(&project.store.dir().join("history"))
            .into_keys()
            .filter(|path| path.is_file())
            .count();
        (project.count("jobs"), project.count("changes"), objects)
    };
    assert_eq!(kept(LIMITS), (40, 20, 20));
    assert_eq!(kept(Limits { jobs: 4, changes: 5, ..LIMITS }), (7, 5, 6));
    assert_eq!(kept(Limits { change_bytes: 10, ..LIMITS }), (7, 3, 4));
    project.undo(None, Span::Turn).unwrap();
    assert_eq!(project.text("file"), "26");
    assert_eq!(kept(Limits { age: 0, ..LIMITS }), (0, 0, 0));
}

#[test]
fn pruning_beside_commits_never_takes_a_version_in_use() {
    let project = Project::with(&[("file", "start")]);
    let (store, stop) = (project.store.clone(), std::sync::Arc::new(()));
    let running = std::sync::Arc::downgrade(&stop);
    let pruner = std::thread::spawn(move || {
        let store = Store::open(store.dir()).unwrap();
        while running.strong_count() > 0 {
            prune_to(&store, &Limits { changes: 1, ..LIMITS }).unwrap();
        }
    });
    for round in 0..100 {
        let job = project.commit(vec![project.write("file", (round % 3).to_string())]);
        assert_eq!(project.history().show_job(&job.job_id).unwrap().1.files.len(), 1);
    }
    drop(stop);
    pruner.join().unwrap();
}

#[test]
fn a_projects_snapshots_age_out_and_their_store_goes_with_the_last() {
    let project = Project::with(&[]);
    let folder = crate::history::checkpoint::store_of(&project.store, 7);
    fs::create_dir_all(folder.join("pack")).unwrap();
    let insert = "INSERT INTO checkpoints VALUES (NULL, 7, 'job', '', '', '', ?, x'00', 0)";
    for time in [1, jiff::Timestamp::now().as_microsecond() - 1] {
        project.store.with(|database| database.execute(insert, [time])).unwrap();
    }
    prune_to(&project.store, &LIMITS).unwrap();
    assert_eq!((project.count("checkpoints"), folder.exists()), (1, true));
    prune_to(&project.store, &Limits { age: 0, ..LIMITS }).unwrap();
    assert_eq!((project.count("checkpoints"), folder.exists()), (0, false));
}
