//! The OS thread that builds an index and keeps it current, until the searches stop.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, Weak};
use std::time::{Duration, Instant};

use super::file::ShortStamp;
use super::survey::{Survey, is_never_searched};
use super::tree::{Examined, QUIET, Tree};
use crate::linux::{Changes, lower_priority};
use crate::tasks::lock;

/// Ripgrep searches fewer in little more time than it takes to start.
const LEAST_FILES: usize = 1000;
/// How long a project that got no index is not looked at again.
const RETRY: Duration = Duration::from_secs(60);
/// The pause between two rechecks, and what it grows by. They take about a fiftieth of one core.
const RECHECK: Duration = Duration::from_secs(2);
const RECHECK_PER_FILE: Duration = Duration::from_micros(100);

pub enum State {
    Absent { retry_at: Instant },
    Starting,
    Kept { tree: Box<Tree>, last_search: Instant },
}

/// A step gives `None` once the index is not wanted.
#[derive(Clone)]
pub struct Indexer {
    pub root: PathBuf,
    pub private: Vec<PathBuf>,
    pub idle: Duration,
    /// It goes with the project's last claim.
    pub state: Weak<Mutex<State>>,
}

impl Indexer {
    pub fn run(&self) -> Option<()> {
        lower_priority();
        self.plant()?;
        self.read_due()?;
        let mut recheck_at = self.next_recheck()?;
        loop {
            self.read_due()?;
            if recheck_at < Instant::now() {
                self.recheck()?;
                recheck_at = self.next_recheck()?;
            }
            self.end_if_idle()?;
            std::thread::sleep(QUIET / 2);
        }
    }

    fn plant(&self) -> Option<()> {
        let is_large = Survey::new(&self.root, &self.private).has_files(&self.root, LEAST_FILES);
        let changes = if is_large { Changes::new(&self.root) } else { Err("the project is small") };
        let state = self.state.upgrade()?;
        match changes {
            Ok(changes) => {
                let tree = Box::new(Tree::new(&self.root, changes));
                *lock(&state) = State::Kept { tree, last_search: Instant::now() };
                Some(())
            }
            Err(cause) => {
                *lock(&state) = State::Absent { retry_at: Instant::now() + RETRY };
                tracing::debug!("no search index: {cause}");
                None
            }
        }
    }

    fn read_due(&self) -> Option<()> {
        let mut due = self.with_tree(Tree::due)?;
        if due.is_empty() {
            return Some(());
        }
        let is_whole = due.iter().any(|(path, _)| *path == self.root);
        let mut survey = Survey::new(&self.root, &self.private);
        while !due.is_empty() {
            for (path, time) in due {
                let examined = self.examine(&path, time, &mut survey);
                let linked = std::mem::take(&mut survey.linked);
                self.with_tree(|tree| tree.settle(&path, time, examined, &linked))?;
            }
            due = self.with_tree(Tree::due)?;
        }
        self.with_tree(|tree| {
            if is_whole {
                let (files, text_bytes, bytes) =
                    (tree.file_count(), survey.text_bytes, tree.memory());
                tracing::debug!(files, text_bytes, bytes, "search index built");
            }
            if !tree.has_doubts() {
                tracing::debug!("search index is current");
            }
        })
    }

    fn examine(&self, path: &Path, time: Instant, survey: &mut Survey) -> Examined {
        let kept = match path.symlink_metadata() {
            Ok(found) if found.is_file() => survey.read(path).map(Examined::File),
            Ok(found) if found.is_dir() && !is_never_searched(path) => {
                self.examine_folder(path, time, survey)
            }
            Err(error) if error.kind() != ErrorKind::NotFound => None,
            _ => Some(Examined::NothingToSearch),
        };
        kept.unwrap_or(Examined::LeftToRipgrep)
    }

    fn examine_folder(&self, path: &Path, time: Instant, survey: &mut Survey) -> Option<Examined> {
        let room = self.with_tree(|tree| tree.watch(path, time).then(|| tree.room()))??;
        let listing = survey.list(path)?;
        let files = survey.read_all(&listing.files, room)?;
        Some(Examined::Folder(listing, files))
    }

    /// Finds the changes that the kernel does not report, through a memory map or a new hard link.
    fn recheck(&self) -> Option<()> {
        for folder in self.with_tree(|tree| tree.folder_paths())? {
            for (path, stamp) in self.with_tree(|tree| tree.stamps(&folder))? {
                if !path.symlink_metadata().is_ok_and(|now| ShortStamp::of(&now) == stamp) {
                    self.with_tree(|tree| tree.doubt_file(&path))?;
                }
            }
        }
        Some(())
    }

    fn next_recheck(&self) -> Option<Instant> {
        let file_count = self.with_tree(|tree| tree.file_count())? as u32;
        Some(Instant::now() + RECHECK + RECHECK_PER_FILE * file_count)
    }

    fn end_if_idle(&self) -> Option<()> {
        let state = self.state.upgrade()?;
        let mut state = lock(&state);
        if matches!(*state, State::Kept { last_search, .. } if last_search.elapsed() < self.idle) {
            return Some(());
        }
        *state = State::Absent { retry_at: Instant::now() };
        tracing::debug!("search index dropped: no search for {:?}", self.idle);
        None
    }

    fn with_tree<T>(&self, work: impl FnOnce(&mut Tree) -> T) -> Option<T> {
        let state = self.state.upgrade()?;
        match &mut *lock(&state) {
            State::Kept { tree, .. } => Some(work(tree)),
            State::Absent { .. } | State::Starting => None,
        }
    }
}
