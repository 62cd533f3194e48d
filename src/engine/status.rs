//! What the operator sees of a server: its tables, and the requests that wait for an answer.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Engine;
use crate::config::Approver;
use crate::linux::{own_memory, tree_memory};
use crate::refusal::Refusal;
use crate::scope::{Id, Scope};
use crate::tasks::{blocking, lock};
use crate::thread::{Job, JobStatus, PermissionRequest, Reply, Thread};
use crate::worker::frames::Process;

#[derive(Debug, Serialize, Deserialize)]
pub struct Report {
    pub counts: Counts,
    /// Proportional set size in bytes, of the server alone and with its workers. Absent unless asked for.
    pub memory: Option<Memory>,
    pub projects: Vec<ProjectStatus>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Counts {
    pub environments: usize,
    pub owners: usize,
    pub threads: usize,
    pub turns: usize,
    pub workers: usize,
    pub spares: usize,
    pub jobs: usize,
    pub processes: usize,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Memory {
    pub server: u64,
    pub total: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ProjectStatus {
    pub env_id: Id,
    pub root: PathBuf,
    pub owners: Vec<OwnerStatus>,
    pub threads: Vec<ThreadStatus>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct OwnerStatus {
    pub owner_id: Id,
}

/// It leaves out the turn's id, which is what lets a client act.
#[derive(Debug, Serialize, Deserialize)]
pub struct ThreadStatus {
    pub thread_id: Id,
    pub owner_id: Id,
    pub turn_open: bool,
    /// The process above the worker and all that it has started.
    pub pid: Option<u32>,
    pub memory: Option<u64>,
    pub jobs: Vec<OpenJob>,
    pub processes: Vec<Process>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct OpenJob {
    pub job_id: Id,
    pub tool: Arc<str>,
    pub status: JobStatus,
}

/// A permission request, whole.
#[derive(Debug, Serialize, Deserialize)]
pub struct Pending {
    pub job_id: Id,
    pub tool: Arc<str>,
    pub root: PathBuf,
    pub scope: Scope,
    #[serde(flatten)]
    pub request: Arc<PermissionRequest>,
}

impl Engine {
    /// It also brings the record up to date, which `notioncode log` relies on.
    ///
    /// Measuring memory reads the page tables of every process, which takes a few milliseconds for each.
    pub async fn report(&self, with_memory: bool) -> Report {
        self.services.recorder.catch_up().await;
        let (mut report, spares) = self.tables();
        if !with_memory {
            return report;
        }
        blocking(move || {
            let threads = report.projects.iter_mut().flat_map(|project| &mut project.threads);
            let workers =
                threads.filter_map(|thread| Some(*thread.memory.insert(tree_memory(thread.pid?))));
            let (others, server) =
                (workers.chain(spares.into_iter().map(tree_memory)).sum::<u64>(), own_memory());
            Report { memory: Some(Memory { server, total: server + others }), ..report }
        })
        .await
    }

    /// Oldest first.
    pub fn pending(&self) -> Vec<Pending> {
        let mut waiting: Vec<_> =
            self.open_jobs().into_iter().map(|(thread, job)| (job.view(), thread, job)).collect();
        waiting.sort_by_key(|(view, ..)| view.updated_at);
        let pending = waiting.into_iter().filter(|(.., job)| job.approver().is_some()).filter_map(
            |(view, thread, job)| {
                let (root, scope) = (thread.root(), job.scope.clone());
                Some(Pending {
                    job_id: view.job_id,
                    tool: view.tool,
                    root,
                    scope,
                    request: view.permission?,
                })
            },
        );
        pending.collect()
    }

    /// Answers any thread's request, as the operator.
    pub fn approve(&self, permission_id: &str, reply: Reply) -> Result<(), Refusal> {
        let mut jobs = self.open_jobs().into_iter();
        let answered =
            jobs.any(|(_, job)| job.reply(permission_id, reply, Approver::Operator).is_ok());
        answered
            .then_some(())
            .ok_or_else(|| Refusal::Unknown("that request is no longer waiting".to_owned()))
    }

    fn open_jobs(&self) -> Vec<(Arc<Thread>, Arc<Job>)> {
        let with_thread = |thread: &Arc<Thread>| -> Vec<_> {
            thread.open_jobs().into_iter().map(|job| (thread.clone(), job)).collect()
        };
        lock(&self.registry).all_threads().flat_map(with_thread).collect()
    }

    /// The report, and the process ids of the spares.
    fn tables(&self) -> (Report, Vec<u32>) {
        let registry = lock(&self.registry);
        let mut projects = BTreeMap::new();
        for (owner_id, owner) in &registry.owners {
            let (env_id, root) = (owner.env_id.clone(), owner.claim.root().to_owned());
            let empty = ProjectStatus { env_id, root, owners: Vec::new(), threads: Vec::new() };
            projects
                .entry(&owner.env_id)
                .or_insert(empty)
                .owners
                .push(OwnerStatus { owner_id: owner_id.clone() });
        }
        for ((env_id, thread_id), held) in registry.threads.iter().collect::<BTreeMap<_, _>>() {
            let open = held.thread.open_jobs().into_iter().map(|job| job.view());
            let status = ThreadStatus {
                thread_id: thread_id.clone(),
                owner_id: held.owner_id.clone(),
                turn_open: held.thread.open_turn().is_some(),
                pid: held.thread.worker().and_then(|link| link.pid()),
                memory: None,
                jobs: open
                    .map(|view| OpenJob {
                        job_id: view.job_id,
                        tool: view.tool,
                        status: view.status,
                    })
                    .collect(),
                processes: held
                    .thread
                    .processes()
                    .into_iter()
                    .filter(|process| process.running)
                    .collect(),
            };
            projects
                .entry(env_id)
                .and_modify(|project: &mut ProjectStatus| project.threads.push(status));
        }
        let threads = || projects.values().flat_map(|project| &project.threads);
        let counts = Counts {
            environments: projects.len(),
            owners: registry.owners.len(),
            threads: threads().count(),
            turns: threads().filter(|thread| thread.turn_open).count(),
            workers: registry.all_threads().filter(|thread| thread.worker().is_some()).count(),
            spares: registry.spares.len(),
            jobs: threads().map(|thread| thread.jobs.len()).sum(),
            processes: threads().map(|thread| thread.processes.len()).sum(),
        };
        let spares = registry.spares.iter().filter_map(|spare| spare.worker()?.pid()).collect();
        (Report { counts, memory: None, projects: projects.into_values().collect() }, spares)
    }
}
