//! One project's secrets, kept current.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use super::diffs::{secret_versions, shown_lines};
use super::files::{SecretFiles, identity};
use super::mask::Mask;
use super::names::secrecy;
use super::search::Search;
use super::values::{self, Secret};
use crate::fs::Repository;
use crate::linux::Arrivals;
use crate::tasks::{blocking, lock};

/// Lets a call have the search between two steps of a long walk.
const BREATH: Duration = Duration::from_micros(200);

/// The claims on one repository share one watch of it, and the values that it has held.
static OPEN: Mutex<BTreeMap<PathBuf, Weak<Secrets>>> = Mutex::new(BTreeMap::new());

pub struct Secrets {
    search: Mutex<Search>,
    files: Mutex<SecretFiles>,
    /// Never locked while the disk is read.
    published: Mutex<Published>,
    is_walking: AtomicBool,
}

#[derive(Default)]
struct Published {
    mask: Arc<Mask>,
    value_count: usize,
    identities: Arc<[String]>,
}

impl Secrets {
    /// Those of the whole repository that `root` is in. The search goes on in the background.
    pub fn watch(root: &Path) -> Arc<Self> {
        let top = top_of(root);
        let mut open = lock(&OPEN);
        open.retain(|_, secrets| secrets.strong_count() > 0);
        if let Some(secrets) = open.get(&top).and_then(Weak::upgrade) {
            return secrets;
        }
        let secrets = Self::new(Search::new(top.clone(), Arrivals::new()));
        open.insert(top, Arc::downgrade(&secrets));
        secrets.walk_in_background();
        secrets
    }

    /// Those that there are now, for a command that soon ends. Blocks.
    pub fn survey(root: &Path) -> Arc<Self> {
        let secrets = Self::new(Search::new(top_of(root), None));
        secrets.refresh();
        secrets
    }

    fn new(search: Search) -> Arc<Self> {
        Arc::new(Self {
            search: Mutex::new(search),
            files: Mutex::default(),
            published: Mutex::default(),
            is_walking: AtomicBool::new(false),
        })
    }

    /// The mask, once it has caught up with the disk.
    pub async fn current_mask(self: &Arc<Self>) -> Arc<Mask> {
        if !self.is_current() {
            let secrets = self.clone();
            blocking(move || secrets.refresh()).await;
        }
        self.last_mask()
    }

    /// The same, for one who may block.
    pub fn fresh_mask(self: &Arc<Self>) -> Arc<Mask> {
        if !self.is_current() {
            self.refresh();
        }
        self.last_mask()
    }

    pub fn last_mask(&self) -> Arc<Mask> {
        lock(&self.published).mask.clone()
    }

    /// By these the worker knows a secret file under another name.
    pub fn identities(&self) -> Arc<[String]> {
        lock(&self.published).identities.clone()
    }

    /// Blocks.
    pub fn is_secret_file(&self, path: &Path) -> bool {
        let is_known = |metadata| self.identities().contains(&identity(&metadata));
        path.metadata().is_ok_and(is_known) || self.with_files(|files| files.read(path))
    }

    /// For the versions in a file's diff, which may be on the disk no more. Blocks.
    pub fn learn_patch(&self, path: &Path, patch: &str) {
        if secrecy(path).is_some() {
            self.learn_version(path, &shown_lines(patch));
        }
    }

    /// For the secret files that an output shows a diff of, as `git log -p` does.
    pub async fn learn_output(self: &Arc<Self>, root: &Path, output: &str) {
        for (name, text) in secret_versions(output) {
            let secrets = self.clone();
            let path = root.join(name);
            blocking(move || secrets.learn_version(&path, &text)).await;
        }
    }

    /// For what a file with a secret's name once held. Blocks.
    pub fn learn_version(&self, path: &Path, text: &str) {
        self.with_files(|files| files.learn_version(path, text));
    }

    /// For variables that the operator passes on. Blocks.
    pub fn learn_variables(&self, variables: &BTreeMap<String, String>) {
        let secrets = variables.iter().flat_map(|(name, value)| values::of_variable(name, value));
        self.with_files(|files| files.learn(secrets));
    }

    /// For a whole environment, most of which is no secret. Blocks.
    pub fn learn_credentials(&self, variables: &BTreeMap<String, String>) {
        let has_login = |value: &str| value.contains("://") && value.contains('@');
        let mut likely = variables.clone();
        likely.retain(|name, value| values::is_secret_name(name) || has_login(value));
        self.learn_variables(&likely);
    }

    /// Blocks.
    pub fn learn_value(&self, name: &str, value: &str) {
        self.with_files(|files| files.learn([Secret::anywhere(name, value)]));
    }

    /// Never waits, and reads no folder and no file.
    fn is_current(&self) -> bool {
        self.search.try_lock().is_ok_and(|mut search| !search.has_work())
            && self.files.try_lock().is_ok_and(|files| files.are_current())
    }

    fn refresh(self: &Arc<Self>) {
        while self.advance() {
            if !lock(&self.search).is_awaited() {
                self.walk_in_background();
                break;
            }
        }
        self.with_files(SecretFiles::reload);
    }

    /// Says whether there was anything to do.
    fn advance(&self) -> bool {
        let mut search = lock(&self.search);
        let has_work = search.has_work();
        let found = search.advance();
        lock(&self.files).add(found);
        has_work
    }

    fn walk_in_background(self: &Arc<Self>) {
        if self.is_walking.swap(true, Ordering::Relaxed) {
            return;
        }
        let weak = Arc::downgrade(self);
        std::thread::spawn(move || {
            while let Some(secrets) = weak.upgrade() {
                if !secrets.advance() {
                    secrets.with_files(SecretFiles::reload);
                    secrets.is_walking.store(false, Ordering::Relaxed);
                    return;
                }
                std::thread::sleep(BREATH);
            }
        });
    }

    fn with_files<T>(&self, change: impl FnOnce(&mut SecretFiles) -> T) -> T {
        let mut files = lock(&self.files);
        let outcome = change(&mut files);
        let value_count = files.values.len();
        let has_news = lock(&self.published).value_count != value_count;
        let mask = if has_news { Arc::new(Mask::new(&files.values)) } else { self.last_mask() };
        let identities = files.identities.iter().cloned().collect();
        *lock(&self.published) = Published { mask, value_count, identities };
        outcome
    }
}

impl std::fmt::Debug for Secrets {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("Secrets")
    }
}

fn top_of(root: &Path) -> PathBuf {
    let home = std::env::home_dir().unwrap_or_default();
    Repository::find(root, &home).map_or_else(|| root.to_owned(), |repository| repository.top)
}
