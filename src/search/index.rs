//! One project's index, as its searches and commands see it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use super::indexer::{Indexer, State};
use super::requirement::{Requirement, SearchQuery};
use super::tree::Hindrance;
use crate::linux::FileCall;
use crate::tasks::lock;

/// The claims on one project share its index.
static OPEN: Mutex<BTreeMap<PathBuf, Weak<SearchIndex>>> = Mutex::new(BTreeMap::new());

pub struct SearchIndex {
    /// Never locked while a file's text is read.
    state: Arc<Mutex<State>>,
    indexer: Indexer,
}

impl SearchIndex {
    /// Reads nothing until the first search, and goes after `idle` without one.
    pub fn of(root: &Path, private: &[PathBuf], idle: Duration) -> Arc<Self> {
        let mut open = lock(&OPEN);
        open.retain(|_, index| index.strong_count() > 0);
        if let Some(index) = open.get(root).and_then(Weak::upgrade) {
            return index;
        }
        let state = Arc::new(Mutex::new(State::Absent { retry_at: Instant::now() }));
        let indexer = Indexer {
            root: root.to_owned(),
            private: private.into(),
            idle,
            state: Arc::downgrade(&state),
        };
        let index = Arc::new(Self { state, indexer });
        open.insert(root.to_owned(), Arc::downgrade(&index));
        index
    }

    /// An ignore file for ripgrep, or `None` if it is to search the plain way. Blocks.
    pub fn narrow(&self, query: &SearchQuery) -> Option<String> {
        self.sift(query).inspect_err(|cause| tracing::debug!("plain search: {cause}")).ok()
    }

    /// Starts to build it, if there is none. During a search, that would take a core from ripgrep.
    pub fn after_search(&self) {
        // It must not wait, and a lock that is held nearly always means that there is an index.
        if let Ok(mut state) = self.state.try_lock()
            && matches!(*state, State::Absent { retry_at } if retry_at <= Instant::now())
        {
            *state = State::Starting;
            let indexer = self.indexer.clone();
            std::thread::spawn(move || indexer.run());
        }
    }

    /// A command is about to make this call. The kernel would not report a write through a memory
    /// map, or through a new name.
    pub fn expect(&self, call: &FileCall) {
        if let FileCall::Write { path } | FileCall::Link { from: Some(path), .. } = call
            && let State::Kept { tree, .. } = &mut *lock(&self.state)
        {
            tree.doubt_file(path);
        }
    }

    fn sift(&self, query: &SearchQuery) -> Result<String, Hindrance> {
        let requirement = Requirement::of(query);
        let mut state = lock(&self.state);
        let State::Kept { tree, last_search } = &mut *state else {
            return Err("there is no index");
        };
        *last_search = Instant::now();
        let requirement = requirement.ok_or("the pattern has no word to look for")?;
        let sieve = tree.sift(&query.folder, &requirement)?;
        tracing::debug!("narrowed search: {} paths", sieve.path_count());
        Ok(sieve.ignore_file())
    }
}

impl std::fmt::Debug for SearchIndex {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("SearchIndex")
    }
}
