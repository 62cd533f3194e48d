//! Random calls, checked against snapshots of the tree.

use nix::fcntl::{AT_FDCWD, RenameFlags, renameat2};
use proptest::prelude::*;

use super::*;

const NAMES: &[&str] =
    &["a", "b", "c", "d", "e", "d/a", "d/b", "d/e", "d/e/a", "e/a", "e/e", "e/e/a", "a/a", "../t"];

#[derive(Clone, Debug)]
enum Action {
    Write(&'static str, u8),
    MakeFolder(&'static str),
    Symlink(&'static str),
    Remove(&'static str),
    Rename(&'static str, &'static str),
    Exchange(&'static str, &'static str),
    Link(&'static str, &'static str),
    Chmod(&'static str, u32),
    /// The call is told but never made.
    FailToRemove(&'static str),
    Settle,
    Finish,
    Kill,
}

fn action() -> impl Strategy<Value = Action> {
    let name = || proptest::sample::select(NAMES);
    // A write outside, to a file with a name inside too, is no call that the record sees.
    let inside = || proptest::sample::select(&NAMES[..NAMES.len() - 1]);
    let mode = proptest::sample::select(&[0o700, 0o755, 0o750][..]);
    prop_oneof![
        5 => (inside(), 0..4u8).prop_map(|(name, text)| Action::Write(name, text)),
        2 => name().prop_map(Action::MakeFolder),
        1 => name().prop_map(Action::Symlink),
        3 => name().prop_map(Action::Remove),
        5 => (name(), name()).prop_map(|(from, to)| Action::Rename(from, to)),
        2 => (name(), name()).prop_map(|(from, to)| Action::Exchange(from, to)),
        3 => (name(), name()).prop_map(|(from, to)| Action::Link(from, to)),
        2 => (inside(), mode).prop_map(|(name, mode)| Action::Chmod(name, mode)),
        1 => name().prop_map(Action::FailToRemove),
        1 => Just(Action::Settle),
        1 => Just(Action::Finish),
        1 => Just(Action::Kill),
    ]
}

fn perform(command: &mut Command, action: &Action) {
    let project = command.project;
    match *action {
        Action::Write(name, text) => command.write(name, vec![b'0' + text; text.into()]),
        Action::MakeFolder(name) => command.mkdir(name),
        // The gate does not tell of the making of a name that exists.
        Action::Symlink(name) if project.path(name).symlink_metadata().is_ok() => {}
        Action::Symlink(name) => {
            let (path, target) = (project.path(name), project.path("nowhere/at/all"));
            command.tell(FileCall::Symlink { path: path.clone(), target: target.clone() });
            let _ = std::os::unix::fs::symlink(target, path);
        }
        Action::Remove(name) => command.remove(name),
        Action::Rename(from, to) => command.rename(from, to),
        Action::Exchange(from, to) => {
            let (from, to) = (project.path(from), project.path(to));
            command.tell(FileCall::Rename { from: from.clone(), to: to.clone(), exchange: true });
            let _ = renameat2(AT_FDCWD, &from, AT_FDCWD, &to, RenameFlags::RENAME_EXCHANGE);
        }
        Action::Link(from, to) => command.link(from, to),
        Action::Chmod(name, mode) => command.chmod(name, mode),
        Action::FailToRemove(name) => command.tell(FileCall::Remove { path: project.path(name) }),
        Action::Settle => command.settle(),
        Action::Finish | Action::Kill => {}
    }
}

/// Takes `tree` back through the rows, and checks that each step ends where the tree is.
fn take_back(project: &Project, mut tree: Tree, rows: &[Vec<Step>]) -> Tree {
    for row in rows.iter().rev() {
        let mut restored = Vec::new();
        for step in row {
            assert!(step.has_effect(), "{step:?}");
            let current = step.after.map(|_| tree.remove(&step.place.path).expect("it is there"));
            let describe = |version: Version| match (version.id, &current) {
                (Version::UNREAD, Some((_, content))) => (version.mode, content.clone()),
                (Version::UNREAD, None) => (version.mode, Vec::new()),
                _ => (version.mode, project.content(version)),
            };
            assert_eq!(step.after.map(describe), current, "{step:?}");
            restored.extend(step.before.map(|old| (step.place.path.clone(), describe(old))));
        }
        for (path, entry) in restored {
            assert_eq!(tree.insert(path, entry), None);
        }
    }
    tree
}

proptest! {
    #![proptest_config(crate::seeded(100))]

    #[test]
    fn the_steps_lead_back_to_the_tree_before_each_command(
        actions in proptest::collection::vec(action(), 1..40),
    ) {
        let project = Project::with(&[("a", "A"), ("b", "B"), ("d/a", "DA"), ("d/e/a", "DEA")]);
        project.shell("ln b d/b");
        let is_end = |action: &Action| matches!(action, Action::Finish | Action::Kill);
        for script in actions.split_inclusive(is_end) {
            let before = tree_of(&project.root);
            let earlier_rows = project.rows().len();
            let mut command = project.command();
            script.iter().for_each(|action| perform(&mut command, action));
            match script.last() {
                Some(Action::Kill) => drop(command),
                _ => drop(command.finish()),
            }
            let rows = project.rows();
            let undone = take_back(&project, tree_of(&project.root), &rows[earlier_rows..]);
            prop_assert_eq!(undone, before);
            prop_assert_eq!(project.files_in_state("commands"), 0);
        }
    }
}
