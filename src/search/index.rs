//! One project's index, from a first search until the searches stop.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use super::requirement::{Requirement, SearchQuery};
use super::survey::{Survey, is_never_searched};
use super::tree::{Examined, Hindrance, QUIET, Tree};
use crate::linux::{Changes, FileCall, lower_priority};
use crate::tasks::lock;

/// Ripgrep searches fewer in little more time than it takes to start.
const LEAST_FILES: usize = 1000;
/// How long a project that got no index is not looked at again.
const RETRY: Duration = Duration::from_secs(60);

/// The claims on one project share its index.
static OPEN: Mutex<BTreeMap<PathBuf, Weak<SearchIndex>>> = Mutex::new(BTreeMap::new());

pub struct SearchIndex {
    root: PathBuf,
    private: Vec<PathBuf>,
    /// The index goes when there has been no search for this long.
    idle: Duration,
    /// Never locked while a file's text is read.
    state: Mutex<State>,
}

enum State {
    Absent { retry_at: Instant },
    Starting,
    Kept { tree: Box<Tree>, last_search: Instant },
}

impl SearchIndex {
    /// Reads nothing until the first search.
    pub fn of(root: &Path, private: &[PathBuf], idle: Duration) -> Arc<Self> {
        let mut open = lock(&OPEN);
        open.retain(|_, index| index.strong_count() > 0);
        if let Some(index) = open.get(root).and_then(Weak::upgrade) {
            return index;
        }
        let state = Mutex::new(State::Absent { retry_at: Instant::now() });
        let index = Arc::new(Self { root: root.to_owned(), private: private.into(), idle, state });
        open.insert(root.to_owned(), Arc::downgrade(&index));
        index
    }

    /// An ignore file for ripgrep, or `None` if it is to search the plain way. Blocks.
    pub fn narrow(self: &Arc<Self>, query: &SearchQuery) -> Option<String> {
        self.sift(query).inspect_err(|cause| tracing::debug!("plain search: {cause}")).ok()
    }

    /// A command is about to make this call. The kernel would not report a write through a memory
    /// map, or through a new name outside the project.
    pub fn expect(&self, call: &FileCall) {
        if let FileCall::Write { path } | FileCall::Link { from: Some(path), .. } = call {
            self.with_tree(|tree| tree.doubt_file(path));
        }
    }

    fn sift(self: &Arc<Self>, query: &SearchQuery) -> Result<String, Hindrance> {
        let requirement = Requirement::of(query);
        let mut state = lock(&self.state);
        let State::Kept { tree, last_search } = &mut *state else {
            if matches!(*state, State::Absent { retry_at } if retry_at <= Instant::now()) {
                *state = State::Starting;
                self.start_keeper();
            }
            return Err("there is no index");
        };
        *last_search = Instant::now();
        let requirement = requirement.ok_or("the pattern has no word to look for")?;
        let sieve = tree.sift(&query.folder, &requirement)?;
        tracing::debug!("narrowed search: {} paths", sieve.path_count());
        Ok(sieve.ignore_file())
    }

    /// The keeper lets go of the index between two rounds, so that it ends with the last claim.
    fn start_keeper(self: &Arc<Self>) {
        let index = Arc::downgrade(self);
        std::thread::spawn(move || {
            lower_priority();
            if !index.upgrade().is_some_and(|index| index.plant()) {
                return;
            }
            while index.upgrade().is_some_and(|index| index.tend()) {
                std::thread::sleep(QUIET / 2);
            }
        });
    }

    /// Says whether the project gets an index.
    fn plant(&self) -> bool {
        let is_large = Survey::new(&self.root, &self.private).has_files(&self.root, LEAST_FILES);
        let changes = if is_large { Changes::new(&self.root) } else { Err("the project is small") };
        let now = Instant::now();
        let mut state = lock(&self.state);
        *state = match changes {
            Ok(changes) => {
                State::Kept { tree: Box::new(Tree::new(&self.root, changes)), last_search: now }
            }
            Err(cause) => {
                tracing::debug!("no search index: {cause}");
                State::Absent { retry_at: now + RETRY }
            }
        };
        matches!(*state, State::Kept { .. })
    }

    /// Reads all that is due. Says whether the index is still wanted.
    fn tend(self: &Arc<Self>) -> bool {
        let mut survey = None;
        let mut is_whole = false;
        while let Some(due) = self.with_tree(Tree::due).filter(|due| !due.is_empty()) {
            let survey = survey.get_or_insert_with(|| Survey::new(&self.root, &self.private));
            for (path, time) in due {
                if Arc::strong_count(self) == 1 {
                    return false;
                }
                is_whole |= path == self.root;
                let examined = self.examine(&path, time, survey);
                let linked = std::mem::take(&mut survey.linked);
                self.with_tree(|tree| tree.settle(&path, time, examined, &linked));
            }
        }
        if let Some(survey) = survey {
            self.with_tree(|tree| report(tree, is_whole.then_some(survey.text_bytes)));
        }
        !self.expire()
    }

    fn examine(&self, path: &Path, time: Instant, survey: &mut Survey) -> Examined {
        match path.symlink_metadata() {
            Ok(found) if found.is_file() => Examined::File(survey.read(path)),
            Ok(found) if found.is_dir() && !is_never_searched(path) => {
                let is_watched = self.with_tree(|tree| tree.watch(path, time)) == Some(true);
                let listing = is_watched.then(|| survey.list(path)).flatten();
                let Some(listing) = listing else { return Examined::FolderToLeave };
                let files = listing.files.iter().map(|file| survey.read(file)).collect();
                Examined::Folder(listing, files)
            }
            Err(error) if error.kind() != ErrorKind::NotFound => Examined::FolderToLeave,
            _ => Examined::NothingToSearch,
        }
    }

    fn expire(&self) -> bool {
        let mut state = lock(&self.state);
        let State::Kept { last_search, .. } = &*state else { return true };
        let is_idle = last_search.elapsed() > self.idle;
        if is_idle {
            *state = State::Absent { retry_at: Instant::now() };
            tracing::debug!("search index dropped: no search for {:?}", self.idle);
        }
        is_idle
    }

    fn with_tree<T>(&self, work: impl FnOnce(&mut Tree) -> T) -> Option<T> {
        match &mut *lock(&self.state) {
            State::Kept { tree, .. } => Some(work(tree)),
            State::Absent { .. } | State::Starting => None,
        }
    }
}

/// `text_bytes` is known after a round that read the whole project.
fn report(tree: &Tree, text_bytes: Option<u64>) {
    if let Some(text_bytes) = text_bytes {
        let (files, bytes) = (tree.file_count(), tree.memory());
        tracing::debug!(files, text_bytes, bytes, "search index built");
    }
    if !tree.has_doubts() {
        tracing::debug!("search index is current");
    }
}

impl std::fmt::Debug for SearchIndex {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("SearchIndex")
    }
}
