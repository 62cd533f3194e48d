//! What the operator sees of a server: its tables, and the requests that wait for an answer.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::state::Engine;
use crate::config::{Approver, Grant, GrantFile, Settings, StoredGrant};
use crate::linux::{own_memory, tree_memory};
use crate::refusal::Refusal;
use crate::scope::{Id, Scope};
use crate::tasks::{blocking, lock};
use crate::thread::{
    Addressee, Answer, Claim, Job, JobStatus, PermissionRequest, ProcessSummary, Reply, Thread,
};
use crate::tools::clip;

const REASON_BYTES: usize = 2000;

#[derive(Debug, Serialize, Deserialize)]
pub struct Report {
    pub counts: Counts,
    /// Proportional set size in bytes, of the server alone and with its workers. Absent unless
    /// asked for.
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
    /// The launcher above its worker, while it has one.
    pub pid: Option<u32>,
    /// That launcher, and those above its commands.
    pub pids: Vec<u32>,
    pub memory: Option<u64>,
    pub jobs: Vec<OpenJob>,
    pub processes: Vec<ProcessSummary>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct OpenJob {
    pub job_id: Id,
    pub tool: String,
    pub status: JobStatus,
}

/// A permission request, whole.
#[derive(Debug, Serialize, Deserialize)]
pub struct Pending {
    pub job_id: Id,
    pub tool: String,
    pub root: PathBuf,
    pub scope: Scope,
    #[serde(flatten)]
    pub request: Arc<PermissionRequest>,
    /// What the answer "always" grants. Empty if there is no such answer.
    #[serde(default)]
    pub always: Vec<Grant>,
    /// Whether the client cannot allow it. Only the server knows.
    #[serde(skip)]
    pub needs_person: bool,
}

/// A person's answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Consent {
    Once,
    Always,
    Reject,
}

impl Engine {
    /// It also brings the record up to date, which `notioncode log` relies on.
    ///
    /// Measuring memory reads the page tables of every process, which takes a few milliseconds for
    /// each.
    pub async fn report(&self, with_memory: bool) -> Report {
        self.services.recorder.catch_up().await;
        let (report, spare_pids) = self.tables();
        if with_memory { blocking(move || measure(report, &spare_pids)).await } else { report }
    }

    /// Oldest first.
    pub fn pending(&self) -> Vec<Pending> {
        let mut waiting = Vec::new();
        for (thread, job) in self.open_jobs() {
            let view = job.view();
            let Some(question) = view.question else { continue };
            let pending = Pending {
                job_id: view.job_id,
                tool: view.tool.name.to_owned(),
                root: thread.root(),
                scope: job.scope.clone(),
                request: question.whole,
                always: question.always,
                needs_person: question.addressee != Addressee::Client,
            };
            waiting.push((view.updated_at, pending));
        }
        waiting.sort_by_key(|(since, _)| *since);
        waiting.into_iter().map(|(_, pending)| pending).collect()
    }

    /// Answers any thread's request, as a person. The model reads the `reason` for a no.
    pub async fn approve(
        &self,
        permission_id: &str,
        verdict: Consent,
        reason: Option<&str>,
    ) -> Result<(), Refusal> {
        let gone = || Refusal::Unknown("that request is no longer waiting".to_owned());
        let asking = |(thread, job): (Arc<Thread>, Arc<Job>)| {
            let question = job.view().question?;
            (*question.whole.id == *permission_id).then(|| (thread.claim(), job, question))
        };
        let (claim, job, question) =
            self.open_jobs().into_iter().find_map(asking).ok_or_else(gone)?;
        if verdict == Consent::Always {
            self.remember(&claim, question.always).await?;
        }
        let reason = reason.map(str::trim).filter(|reason| !reason.is_empty());
        let answer = Answer {
            permission_id: permission_id.to_owned(),
            reply: if verdict == Consent::Reject { Reply::Reject } else { Reply::Once },
            by: Approver::Operator,
            reason: reason.map(|reason| clip(reason, REASON_BYTES)),
        };
        // A new grant may have answered it already.
        let is_taken = job.answer(answer).await.is_ok() || verdict == Consent::Always;
        is_taken.then_some(()).ok_or_else(gone)
    }

    /// Ends any thread's process, as a person, and waits until it is gone.
    pub async fn stop_process(&self, id: &str) -> Result<(), Refusal> {
        let found = lock(&self.registry).all_threads().find_map(|thread| thread.stop_process(id));
        let advice = "there is no such process; `notioncode status` lists those that run";
        found.ok_or_else(|| Refusal::Unknown(advice.to_owned()))?.await;
        Ok(())
    }

    /// Whether this is true of any project's present settings. With no project, it is asked of the
    /// server's own.
    pub fn any_project(&self, holds: impl Fn(&Settings) -> bool) -> bool {
        let claims: Vec<_> =
            lock(&self.registry).owners.values().map(|owner| owner.claim.clone()).collect();
        if claims.is_empty() {
            return holds(&self.services.settings);
        }
        claims.iter().any(|claim| holds(&claim.settings(&self.services).settings))
    }

    async fn remember(&self, claim: &Claim, grants: Vec<Grant>) -> Result<(), Refusal> {
        if grants.is_empty() {
            let advice = "this request has no \"always\"; allow it once, or reject it";
            return Err(Refusal::Invalid(advice.to_owned()));
        }
        let stored = |grant| {
            // A path in a worktree is no part of the project.
            let project = match (&grant, &claim.terms.worktree_of) {
                (Grant::Read(path) | Grant::Write(path), _) if path.starts_with(claim.root()) => {
                    claim.root()
                }
                (_, project) => project.as_deref().unwrap_or(claim.root()),
            };
            StoredGrant { project: Some(project.to_owned()), grant, content: None }
        };
        let grants = grants.into_iter().map(stored).collect();
        let file = GrantFile::in_state(&self.services.settings.paths.state);
        Ok(blocking(move || file.add(grants)).await?)
    }

    fn open_jobs(&self) -> Vec<(Arc<Thread>, Arc<Job>)> {
        let mut open = Vec::new();
        for thread in lock(&self.registry).all_threads() {
            open.extend(thread.open_jobs().into_iter().map(|job| (thread.clone(), job)));
        }
        open
    }

    /// The report, and the launchers of the spares.
    fn tables(&self) -> (Report, Vec<u32>) {
        let registry = lock(&self.registry);
        let mut projects = BTreeMap::new();
        for (owner_id, owner) in &registry.owners {
            let project = projects.entry(&owner.env_id).or_insert_with(|| ProjectStatus {
                env_id: owner.env_id.clone(),
                root: owner.claim.root().to_owned(),
                owners: Vec::new(),
                threads: Vec::new(),
            });
            project.owners.push(OwnerStatus { owner_id: owner_id.clone() });
        }
        let in_order: BTreeMap<_, _> = registry.threads.iter().collect();
        for ((env_id, thread_id), owned) in in_order {
            if let Some(project) = projects.get_mut(env_id) {
                project.threads.push(describe(thread_id, &owned.owner_id, &owned.thread));
            }
        }
        let threads = || projects.values().flat_map(|project| &project.threads);
        let counts = Counts {
            environments: projects.len(),
            owners: registry.owners.len(),
            threads: threads().count(),
            turns: threads().filter(|thread| thread.turn_open).count(),
            workers: registry.all_threads().filter(|thread| thread.has_worker()).count(),
            spares: registry.spares.len(),
            jobs: threads().map(|thread| thread.jobs.len()).sum(),
            processes: threads().map(|thread| thread.processes.len()).sum(),
        };
        let spare_pids = registry.spares.iter().flat_map(|spare| spare.launcher_pids()).collect();
        (Report { counts, memory: None, projects: projects.into_values().collect() }, spare_pids)
    }
}

fn describe(thread_id: &Id, owner_id: &Id, thread: &Thread) -> ThreadStatus {
    let open_job = |job: Arc<Job>| OpenJob {
        job_id: job.id.clone(),
        tool: job.tool.name.to_owned(),
        status: job.status(),
    };
    ThreadStatus {
        thread_id: thread_id.clone(),
        owner_id: owner_id.clone(),
        turn_open: thread.open_turn().is_some(),
        pid: thread.worker_pid(),
        pids: thread.launcher_pids(),
        memory: None,
        jobs: thread.open_jobs().into_iter().map(open_job).collect(),
        processes: thread.processes().into_iter().filter(|process| process.running).collect(),
    }
}

/// Blocks.
fn measure(mut report: Report, spare_pids: &[u32]) -> Report {
    let beneath = |pids: &[u32]| pids.iter().copied().map(tree_memory).sum::<u64>();
    let server = own_memory();
    let mut total = server + beneath(spare_pids);
    let threads = report.projects.iter_mut().flat_map(|project| &mut project.threads);
    for thread in threads.filter(|thread| !thread.pids.is_empty()) {
        let memory = beneath(&thread.pids);
        thread.memory = Some(memory);
        total += memory;
    }
    Report { memory: Some(Memory { server, total }), ..report }
}
