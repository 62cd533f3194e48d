//! One conversation: its worker, its open turn and its jobs.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::{Map, Value};
use tracing::Instrument;

use super::claim::Claim;
use super::commit::ReadVersions;
use super::driver::Driver;
use super::link::Link;
use super::precautions::Precautions;
use super::slots::{Permits, Slots};
use super::{Events, Job, Mode, Services};
use crate::refusal::Refusal;
use crate::sandbox::Home;
use crate::scope::{Id, Scope};
use crate::tasks::lock;
use crate::worker::frames::Process;

pub const PROCESS_START: &str = "opencode_process_start";
pub const PROCESS_IO: &str = "opencode_process_io";
pub const PROCESS_STOP: &str = "opencode_process_stop";

/// Twice the number of processes that a thread can have.
const PROCESS_CALLS: usize = 32;
/// Older jobs are forgotten early when their images and PDFs take more than this.
const RETAINED_ATTACHMENT_BYTES: usize = 48 << 20;
const REMEMBERED_TURNS: usize = 256;

/// It has no id of its own, so a spare can be made ready before anyone needs it.
#[derive(Debug)]
pub struct Thread {
    pub services: Arc<Services>,
    pub home: Arc<Home>,
    pub versions: ReadVersions,
    pub precautions: Precautions,
    slots: Slots,
    process_reads: Slots,
    process_stops: Slots,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    claim: Arc<Claim>,
    turn: Option<Turn>,
    ended: VecDeque<Id>,
    jobs: VecDeque<Arc<Job>>,
    link: Option<Arc<Link>>,
    last_active: Instant,
}

#[derive(Clone, Debug)]
pub struct Turn {
    pub scope: Scope,
    pub events: Option<Arc<Events>>,
}

impl Thread {
    pub fn new(services: &Arc<Services>, claim: &Arc<Claim>) -> Result<Arc<Self>> {
        let (ended, jobs) = Default::default();
        let state = State {
            claim: claim.clone(),
            turn: None,
            ended,
            jobs,
            link: None,
            last_active: Instant::now(),
        };
        Ok(Arc::new(Self {
            services: services.clone(),
            home: Arc::new(Home::create(&services.homes())?),
            versions: ReadVersions::default(),
            precautions: Precautions::default(),
            slots: Slots::new(
                "This thread",
                services.settings.limits.jobs_per_thread,
                "running jobs (OPENCODE_MCP_MAX_CONCURRENT)",
            ),
            process_reads: Slots::new("This thread", PROCESS_CALLS, "waits for a process's output"),
            process_stops: Slots::new("This thread", PROCESS_CALLS, "stops in progress"),
            state: Mutex::new(state),
        }))
    }

    /// Starts a job in the open turn. It goes on whether or not anyone waits for it.
    pub async fn start(
        self: &Arc<Self>,
        scope: &Scope,
        tool: &str,
        input: Map<String, Value>,
    ) -> Result<Arc<Job>, Refusal> {
        self.require_open(scope)?;
        let slots = self.take_slots(tool, &input).await?;
        if let Some(turns) = &self.services.turns {
            turns.written(scope).await?;
        }
        let turn = self.require_open(scope)?;
        let job = Arc::new(Job::new(tool, scope.clone(), self.services.mode == Mode::Shared));
        let span = scope.span();
        let (link, note) = span.in_scope(|| self.link());
        self.retain(job.clone());
        let driver = Driver::start(self.clone(), job.clone(), turn.events, &link, input, note);
        self.services.tasks.spawn(driver.run(slots).instrument(span));
        Ok(job)
    }

    /// This turn's jobs, oldest first.
    pub fn jobs(&self, scope: &Scope) -> Vec<Arc<Job>> {
        lock(&self.state).jobs.iter().filter(|job| job.scope == *scope).cloned().collect()
    }

    pub fn job(&self, scope: &Scope, id: &str) -> Result<Arc<Job>, Refusal> {
        let found = lock(&self.state)
            .jobs
            .iter()
            .rfind(|job| *job.id == *id && job.scope == *scope)
            .cloned();
        found.ok_or_else(|| {
            let advice =
                "There is no such job_id here, or it is too old to be kept. opencode_job_list shows those that are.";
            Refusal::Unknown(advice.to_owned())
        })
    }

    pub fn processes(&self) -> Vec<Process> {
        lock(&self.state).link.as_ref().map(|link| link.processes()).unwrap_or_default()
    }

    pub fn root(&self) -> PathBuf {
        self.claim().root().to_owned()
    }

    pub fn claim(&self) -> Arc<Claim> {
        lock(&self.state).claim.clone()
    }

    pub fn open_turn(&self) -> Option<Scope> {
        lock(&self.state).turn.as_ref().map(|turn| turn.scope.clone())
    }

    /// Whether the turn is open, or ended lately.
    pub fn knows(&self, turn_id: &Id) -> bool {
        let state = lock(&self.state);
        state.turn.as_ref().is_some_and(|turn| turn.scope.turn_id == *turn_id)
            || state.ended.contains(turn_id)
    }

    /// A worker is confined at its launch, so other terms need another worker.
    pub fn begin(&self, claim: &Arc<Claim>, turn: Turn) {
        if !Arc::ptr_eq(&self.claim(), claim) {
            let reason = "the project was claimed on other terms";
            // One with processes is left in its place, so that the next call reports their loss.
            match self.worker().filter(|link| link.has_processes()) {
                Some(link) => link.stop(reason),
                None => drop(self.stop_worker(reason)),
            }
        }
        let mut state = lock(&self.state);
        state.claim = claim.clone();
        state.turn = Some(turn);
        state.last_active = Instant::now();
    }

    /// Closes the open turn, and returns the jobs that it has cancelled.
    pub fn end(&self, reason: &'static str) -> Vec<Arc<Job>> {
        let mut state = lock(&self.state);
        if let Some(turn) = state.turn.take() {
            turn.scope.span().in_scope(|| tracing::info!("turn ended"));
            if state.ended.len() == REMEMBERED_TURNS {
                state.ended.pop_front();
            }
            state.ended.push_back(turn.scope.turn_id);
            state.last_active = Instant::now();
        }
        drop(state);
        let open = self.open_jobs();
        open.iter().for_each(|job| job.cancel(reason));
        open
    }

    /// Ends the turn and the worker. The result is cancelled once every process of the thread is gone.
    pub fn close(&self, reason: &'static str) -> Option<tokio_util::sync::CancellationToken> {
        self.end(reason);
        self.stop_worker(reason).map(|link| link.gone.clone())
    }

    pub fn warm(&self) {
        if lock(&self.state).link.is_none() {
            self.link();
        }
    }

    /// The thread keeps its home and what it has read, and its next call starts a worker without remark.
    pub fn stop_worker(&self, reason: &'static str) -> Option<Arc<Link>> {
        let link = lock(&self.state).link.take()?;
        link.stop(reason);
        Some(link)
    }

    pub fn open_jobs(&self) -> Vec<Arc<Job>> {
        lock(&self.state).jobs.iter().filter(|job| !job.status().is_final()).cloned().collect()
    }

    pub fn worker(&self) -> Option<Arc<Link>> {
        lock(&self.state).link.clone().filter(|link| link.cause().is_none())
    }

    /// For how long it has had no job and no process. Zero while it has.
    pub fn idle_for(&self) -> Duration {
        if self.worker().is_some_and(|link| link.has_processes()) || !self.open_jobs().is_empty() {
            self.touch();
            return Duration::ZERO;
        }
        lock(&self.state).last_active.elapsed()
    }

    /// Whether it needs its place among the workers.
    pub fn is_busy(&self) -> bool {
        self.open_turn().is_some() || self.idle_for().is_zero()
    }

    pub fn touch(&self) {
        lock(&self.state).last_active = Instant::now();
    }

    fn require_open(&self, scope: &Scope) -> Result<Turn, Refusal> {
        lock(&self.state).turn.clone().filter(|turn| turn.scope == *scope).ok_or_else(|| {
            let advice = "This turn has ended, so it can start no more work. Use the ids in the user's latest message.";
            Refusal::Conflict(advice.to_owned())
        })
    }

    /// Reading and stopping a process start no work, and may be the way out of the limit, so they do not count.
    async fn take_slots(&self, tool: &str, input: &Map<String, Value>) -> Result<Permits, Refusal> {
        let types = || input.get("input").is_some_and(|text| text != "");
        let (_in_thread, in_server) = match tool {
            PROCESS_STOP => (self.process_stops.take(input).await?, None),
            PROCESS_IO if !types() => (self.process_reads.take(input).await?, None),
            _ => {
                (self.slots.take(input).await?, Some(self.services.running_jobs.take(input).await?))
            }
        };
        Ok(Permits { _in_thread, in_server })
    }

    /// The worker, and a note for the model if it takes the place of one that died.
    fn link(&self) -> (Arc<Link>, Option<String>) {
        let mut state = lock(&self.state);
        let lost = match &state.link {
            Some(link) if link.cause().is_none() => return (link.clone(), None),
            lost => lost.is_some(),
        };
        let link = Link::start(&self.services, &state.claim, &self.home);
        state.link = Some(link.clone());
        let note = "This ran in a fresh worker: the last one died, with its processes. Nothing was retried.";
        (link, lost.then(|| note.to_owned()))
    }

    fn retain(&self, job: Arc<Job>) {
        let mut state = lock(&self.state);
        state.jobs.push_back(job);
        let attached = |job: &Arc<Job>| -> usize {
            let view = job.view.borrow();
            view.result
                .iter()
                .flat_map(|result| &result.attachments)
                .map(|attachment| attachment.url.len())
                .sum()
        };
        while state.jobs.len() > self.services.settings.limits.retained_jobs
            || state.jobs.iter().map(attached).sum::<usize>() > RETAINED_ATTACHMENT_BYTES
        {
            let Some(oldest) = state.jobs.iter().position(|job| job.status().is_final()) else {
                break;
            };
            state.jobs.remove(oldest);
        }
    }
}
