//! The branch and status. libgit2 runs no hook, filter or monitor, and nothing is written.

use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use git2::{RepositoryOpenFlags, RepositoryState, Status, StatusOptions};
use tokio::sync::Semaphore;

use super::files::ProjectFiles;
use super::section::{Section, quoted};
use crate::fs::Repository;
use crate::tools::clip;

const PATIENCE: Duration = Duration::from_secs(1);
/// About 40,000 files. With more, the status would not come in time.
const LARGEST_INDEX_BYTES: u64 = 4 << 20;
const MOST_CHANGES: usize = 20;
const SUBJECT_BYTES: usize = 100;
const UNKNOWN: &str = "Run `git status` for the changes.";

/// A look cannot be interrupted, and a FIFO in place of one of git's files holds it for good.
static LOOKS: Semaphore = Semaphore::const_new(16);

enum Fact {
    Head { place: String, subject: Option<String> },
    Changes(Vec<(Status, PathBuf)>),
}

pub fn describe(files: &ProjectFiles) -> Option<Section> {
    let facts = start_looking(files.root.clone());
    let deadline = Instant::now() + PATIENCE;
    let next = || facts.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok();
    let Some(Fact::Head { place, subject }) = next() else {
        let has_git = files.root.join(".git").symlink_metadata().is_ok();
        return has_git.then(|| Section::line(format!("Git: not read. {UNKNOWN}")));
    };
    let commit = subject.map_or("no commits".to_owned(), |subject| {
        format!("last commit {:?}", clip(&files.mask.text(&subject), SUBJECT_BYTES))
    });
    let heading = format!("Git: {place}, {commit}.");
    let Some(Fact::Changes(mut changes)) = next() else {
        return Some(Section::line(format!("{heading} {UNKNOWN}")));
    };
    if changes.is_empty() {
        return Some(Section::line(format!("{heading} No changes.")));
    }
    let count = changes.len();
    changes.retain(|(_, path)| files.may_name(path));
    changes.sort_by_key(|(status, _)| *status == Status::WT_NEW);
    changes.truncate(MOST_CHANGES);
    let line = |(status, path): &(Status, PathBuf)| {
        format!("{} {}", letters(*status), quoted(path.as_os_str()))
    };
    let more = (count > changes.len()).then(|| format!("(+{})", count - changes.len()));
    Section::list(&heading, changes.iter().map(line).chain(more), "Run `git status`")
}

fn start_looking(root: PathBuf) -> mpsc::Receiver<Fact> {
    let (sender, facts) = mpsc::channel();
    if let Ok(place) = LOOKS.try_acquire() {
        // If it cannot start, the channel closes, and the brief does without.
        let _ = std::thread::Builder::new().spawn(move || {
            look(&root, &sender);
            drop(place);
        });
    }
    facts
}

/// Stops at the first thing that it cannot learn.
fn look(root: &Path, facts: &mpsc::Sender<Fact>) -> Option<()> {
    let found = Repository::find(root, &std::env::home_dir()?)?;
    let flags = RepositoryOpenFlags::NO_SEARCH;
    let mut repository = git2::Repository::open_ext(&found.own, flags, [""; 0]).ok()?;
    // `core.worktree` could name any folder.
    repository.set_workdir(&found.top, false).ok()?;
    facts.send(head(&repository)?).ok()?;

    let index = found.own.join("index").symlink_metadata();
    if index.is_ok_and(|index| !index.is_file() || index.len() > LARGEST_INDEX_BYTES) {
        return None;
    }
    let subfolder = root.strip_prefix(&found.top).ok()?;
    let mut options = StatusOptions::new();
    options.include_untracked(true).exclude_submodules(true);
    if root != found.top {
        options.pathspec(subfolder).ok()?.disable_pathspec_match(true);
    }
    let change = |entry: git2::StatusEntry| {
        let path = String::from_utf8_lossy(entry.path_bytes());
        let folder_mark = if path.ends_with('/') { "/" } else { "" };
        let inside = Path::new(&*path).strip_prefix(subfolder).ok()?.to_str()?;
        let inside = if inside.is_empty() { "." } else { inside };
        Some((entry.status(), format!("{inside}{folder_mark}").into()))
    };
    let changes = repository.statuses(Some(&mut options)).ok()?.iter().filter_map(change).collect();
    facts.send(Fact::Changes(changes)).ok()
}

fn head(repository: &git2::Repository) -> Option<Fact> {
    let head = repository.find_reference("HEAD").ok()?;
    let mut place = match head.symbolic_target_bytes().map(String::from_utf8_lossy) {
        Some(name) => format!("branch {}", quoted(name.trim_start_matches("refs/heads/").as_ref())),
        None => format!("detached at {:.10}", head.target()?.to_string()),
    };
    if repository.state() != RepositoryState::Clean {
        place += &format!(", {:?} in progress", repository.state());
    }
    let commit = head.peel_to_commit().ok();
    let subject = commit.map(|commit| {
        String::from_utf8_lossy(commit.summary_bytes().unwrap_or_default()).into_owned()
    });
    Some(Fact::Head { place, subject })
}

/// As `git status --short` has them.
fn letters(status: Status) -> String {
    let letter = |choices: [(Status, char); 3]| {
        let found = choices.into_iter().find(|(flags, _)| status.intersects(*flags));
        found.map_or(' ', |(_, letter)| letter)
    };
    let staged = letter([
        (Status::INDEX_NEW, 'A'),
        (Status::INDEX_DELETED, 'D'),
        (Status::INDEX_MODIFIED | Status::INDEX_TYPECHANGE, 'M'),
    ]);
    let unstaged = letter([
        (Status::WT_NEW, '?'),
        (Status::WT_DELETED, 'D'),
        (Status::WT_MODIFIED | Status::WT_TYPECHANGE, 'M'),
    ]);
    match status {
        _ if status.is_conflicted() => "UU".to_owned(),
        Status::WT_NEW => "??".to_owned(),
        _ => format!("{staged}{unstaged}"),
    }
}
