//! What is going on in a server at one moment, for a person who watches it.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::state::Engine;
use super::status::Pending;
use crate::scope::Id;
use crate::tasks::lock;
use crate::thread::{Job, Process, Thread};

/// Its hash changes with all that a watcher could notice, and that is not in the record.
#[derive(Debug)]
pub struct Scene {
    /// The projects that are served.
    pub roots: BTreeSet<PathBuf>,
    /// What to call those that do not go by their folder's name.
    pub names: BTreeMap<PathBuf, String>,
    /// The root and `thread_id` of each chat that can call, even if it has no thread now.
    pub chats: BTreeSet<(PathBuf, Id)>,
    pub threads: Vec<LiveThread>,
    /// Oldest first.
    pub pending: Vec<Pending>,
}

#[derive(Debug)]
pub struct LiveThread {
    pub root: PathBuf,
    pub thread_id: Id,
    pub thread: Arc<Thread>,
    pub open_jobs: Vec<Arc<Job>>,
    pub processes: Vec<Arc<Process>>,
}

impl Engine {
    pub fn scene(&self) -> Scene {
        let pending = self.pending();
        let registry = lock(&self.registry);
        let claimed = registry.owners.values().map(|owner| owner.claim.root().to_owned());
        let roots = claimed.chain(registry.resting_roots.iter().cloned()).collect();
        let mut threads = Vec::new();
        for ((_, thread_id), owned) in &registry.threads {
            let thread = &owned.thread;
            threads.push(LiveThread {
                root: thread.root(),
                thread_id: thread_id.clone(),
                thread: thread.clone(),
                open_jobs: thread.open_jobs(),
                processes: thread.listed_processes(),
            });
        }
        drop(registry);
        threads.sort_by_key(|live| live.thread_id.clone());
        let chats =
            threads.iter().map(|live| (live.root.clone(), live.thread_id.clone())).collect();
        Scene { roots, names: BTreeMap::new(), chats, threads, pending }
    }
}

impl Scene {
    pub fn thread(&self, root: &Path, thread_id: &str) -> Option<&LiveThread> {
        self.threads.iter().find(|live| live.root == root && *live.thread_id == *thread_id)
    }

    pub fn pending_in(&self, root: &Path, thread_id: &str) -> impl Iterator<Item = &Pending> {
        let is_its = move |it: &&Pending| it.root == root && *it.scope.thread_id == *thread_id;
        self.pending.iter().filter(is_its)
    }
}

impl Hash for Scene {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        (&self.roots, &self.names, &self.chats).hash(hasher);
        self.pending.iter().for_each(|pending| pending.request.id.hash(hasher));
        for live in &self.threads {
            for job in &live.open_jobs {
                (&job.id, job.view().progress.map(|progress| progress.output)).hash(hasher);
            }
            for process in &live.processes {
                let command = &process.command;
                (&process.id, command.output_count(), command.is_running()).hash(hasher);
            }
        }
    }
}
