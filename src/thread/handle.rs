//! The handle on a thread: its turns, the door for calls, and a view of what its task owns.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use serde_json::{Map, Value};
use tokio::sync::{mpsc, watch};
use tracing::{Instrument, Span};

use super::admission::Admission;
use super::audience::Audience;
use super::batches::{Batch, Batches};
use super::briefing::{self, BriefFor, Instructed};
use super::claim::Claim;
use super::crew::Crew;
use super::host::HostTerms;
use super::job::{CANCEL_GRACE, Job, JobTable};
use super::message::{Mailbox, Message, Overview, WorkerState};
use super::observer::observer;
use super::outfit::Outfit;
use super::processes::{Process, ProcessSummary};
use super::services::{Mode, Services};
use super::task::Task;
use super::turns::{Turn, Turns};
use super::work::{self, Assignment, Belongings};
use crate::brief::RootInstructions;
use crate::refusal::Refusal;
use crate::scope::{Id, Scope};
use crate::tasks::{blocking_if_large, lock};
use crate::tools::budget::rough_size;
use crate::tools::{Control, Kind, Tool};

/// Unless the operator says otherwise, a standalone server keeps its one worker.
const DAEMON_WORKER_IDLE: Duration = Duration::from_secs(30);

/// It has no id of its own, so a spare can be made ready before anyone needs it.
#[derive(Debug)]
pub struct Thread {
    pub(super) belongings: Arc<Belongings>,
    pub instructed: Instructed,
    pub batches: Batches,
    admission: Admission,
}

impl Thread {
    /// Starts its task. Follow it with `begin` or `stand_by`.
    pub fn new(services: &Arc<Services>, claim: &Arc<Claim>) -> Arc<Self> {
        let limits = &services.settings.limits;
        let is_shared = services.mode == Mode::Shared;
        let outfit = Arc::new(Outfit::new(services.clone(), claim));
        let (address, inbox) = mpsc::unbounded_channel();
        let task = Task::new(
            inbox,
            JobTable::new(limits.job_timeout, limits.retained_jobs, is_shared),
            Crew::new(outfit.clone()),
            limits.worker_idle.or(is_shared.then_some(DAEMON_WORKER_IDLE)),
        );
        let belongings = Belongings::new(
            services.clone(),
            Mailbox(address),
            task.overview(),
            outfit,
            claim.clone(),
        );
        services.tasks.spawn(task.run());
        Arc::new(Self {
            belongings: Arc::new(belongings),
            instructed: Instructed::default(),
            batches: Batches::default(),
            admission: Admission::new(limits.jobs_per_thread),
        })
    }

    /// Starts a job in the open turn. It goes on whether or not anyone waits for it.
    pub async fn start(
        &self,
        scope: &Scope,
        tool: &'static Tool,
        input: Map<String, Value>,
        audience: Audience,
    ) -> Result<Arc<Job>, Refusal> {
        let (claim, turn) = self.require_open(scope)?;
        let services = self.belongings.services.clone();
        let permits = self.admission.admit(tool, &input, &services.running_jobs).await?;
        let watched = claim.clone();
        let (observer, input) = blocking_if_large(rough_size(&input), move || {
            (observer(services, &watched, turn.events, tool, &input), input)
        })
        .await;
        // Nothing is awaited between this check and the message, so the turn's end finds the job.
        self.require_open(scope)?;
        if tool.kind == Kind::Control(Control::ProjectOpen) {
            self.instructed.mark();
        }
        let thread = self.belongings.clone();
        let assignment = Assignment { thread, claim, permits, input, audience };
        let span = scope.span();
        let work = Box::new(|job| work::perform(assignment, job).instrument(span).boxed());
        let scope = scope.clone();
        Ok(self.address().ask(|job| Message::Start { tool, scope, observer, work, job }).await?)
    }

    /// This turn's jobs, oldest first.
    pub fn jobs(&self, scope: &Scope) -> Vec<Arc<Job>> {
        self.overview().jobs.iter().filter(|job| job.scope == *scope).cloned().collect()
    }

    pub fn job(&self, scope: &Scope, id: &str) -> Result<Arc<Job>, Refusal> {
        let is_named = |job: &&Arc<Job>| *job.id == *id && job.scope == *scope;
        let listed = self.overview().jobs.iter().rfind(is_named).cloned();
        let of_batch = || self.batches.find(id).map(|(_, job)| job).filter(|job| is_named(&job));
        listed.or_else(of_batch).ok_or_else(|| {
            let advice = "There is no such job_id here, or it is too old to be kept. \
                          opencode_job_list shows those that are. It is never run again, so see \
                          what it did before you repeat it.";
            Refusal::Unknown(advice.to_owned())
        })
    }

    /// Of any turn, for the operator.
    pub fn kept_job(&self, id: &str) -> Option<Arc<Job>> {
        self.overview().jobs.iter().rfind(|job| *job.id == *id).cloned()
    }

    pub fn listed_processes(&self) -> Vec<Arc<Process>> {
        self.overview().processes.clone()
    }

    /// The batch that this job stands for.
    pub fn batch(&self, job: &Job) -> Option<Arc<Batch>> {
        job.tool.kind.is_batch().then(|| self.batches.of(job)).flatten()
    }

    pub fn open_jobs(&self) -> Vec<Arc<Job>> {
        self.overview().jobs.iter().filter(|job| !job.status().is_final()).cloned().collect()
    }

    pub fn processes(&self) -> Vec<ProcessSummary> {
        self.overview().processes.iter().map(|process| process.summary()).collect()
    }

    /// Stops one of its processes, and waits until it is gone. `None` if it has no such process.
    pub fn stop_process(&self, id: &str) -> Option<impl Future<Output = ()> + use<>> {
        let process = self.overview().processes.iter().find(|process| process.id == id)?.clone();
        Some(async move {
            if process.command.is_running() {
                process.note_stop_by_user();
            }
            process.command.stop().await;
        })
    }

    /// The project's brief. After it, no result carries the root's instructions.
    pub async fn brief(&self, audience: BriefFor) -> String {
        self.instructed.mark();
        let host = self.turns().host.as_ref().map(|host| host.rules());
        let services = &self.belongings.services;
        briefing::compose(&self.claim(), services, self.processes(), audience, host.as_deref())
            .await
    }

    pub async fn owed_instructions(&self) -> Option<RootInstructions> {
        self.instructed.owed(&self.claim(), &self.belongings.services).await
    }

    pub fn root(&self) -> PathBuf {
        self.claim().root().to_owned()
    }

    pub fn claim(&self) -> Arc<Claim> {
        self.turns().claim.clone()
    }

    /// Whether a person would see a request of this thread's at once.
    pub fn is_watched(&self) -> bool {
        self.claim().terms.watched == Some(true)
            || self.belongings.services.watchers.would_see_a_request()
    }

    pub fn is_in_chat_turn(&self) -> bool {
        self.turns().open.as_ref().is_some_and(|turn| turn.is_chat)
    }

    pub fn open_turn(&self) -> Option<Scope> {
        self.turns().open.as_ref().map(|turn| turn.scope.clone())
    }

    /// Whether the turn is open, or ended lately.
    pub fn knows(&self, turn_id: &Id) -> bool {
        self.turns().knows(turn_id)
    }

    pub fn begin(&self, claim: &Arc<Claim>, turn: Turn) {
        self.resume(claim, turn);
        self.warm(false);
    }

    /// As `begin`, for a thread that is warm.
    pub fn resume(&self, claim: &Arc<Claim>, turn: Turn) {
        let mut turns = self.turns();
        turns.claim = claim.clone();
        turns.open = Some(turn);
        turns.host = None;
    }

    /// What the calls of its lasting turn hold, if one is in progress.
    pub fn lasting_call(&self) -> Option<Arc<()>> {
        self.turns().open.as_ref()?.calls.as_ref()?.upgrade()
    }

    /// Binds the open turn's jobs to OpenCode's rules. Call it before any client knows the turn.
    pub fn bind_to_host(&self, host: Arc<HostTerms>) {
        self.belongings.services.has_host.store(true, std::sync::atomic::Ordering::Relaxed);
        self.turns().host = Some(host);
    }

    /// Closes the open turn and cancels its jobs, at once. The result waits for them to stop.
    pub fn end(&self, reason: &'static str) -> impl Future<Output = ()> + use<> {
        self.turns().close();
        let cancelled = self.address().ask(move |open| Message::CancelAll { reason, open });
        async {
            let jobs = cancelled.await.unwrap_or_default();
            join_all(jobs.iter().map(|job| job.settled(CANCEL_GRACE * 2))).await;
        }
    }

    /// Ends the turn, the jobs, the worker and the processes.
    pub fn close(&self, reason: &'static str) {
        self.turns().close();
        self.address().tell(Message::Close { reason });
    }

    /// After `close`, waits until every process of the thread is gone.
    pub async fn gone(&self) {
        let mut overview = self.belongings.overview.clone();
        while overview.changed().await.is_ok() {}
    }

    /// Makes a spare ready. Its worker is kept, however long it waits for a turn.
    pub fn stand_by(&self) {
        self.warm(true);
    }

    /// The thread keeps its home, its processes and what it has read.
    pub fn release_worker(&self) {
        self.address().tell(Message::ReleaseWorker);
    }

    pub fn has_worker(&self) -> bool {
        match &self.overview().worker {
            WorkerState::Expected => true,
            WorkerState::Started(tree) => tree.cause().is_none(),
            WorkerState::Absent => false,
        }
    }

    /// The process id of its worker's launcher.
    pub fn worker_pid(&self) -> Option<u32> {
        let WorkerState::Started(tree) = &self.overview().worker else { return None };
        tree.pid().filter(|_| tree.cause().is_none())
    }

    /// The process ids of its launchers, above the worker and above the commands.
    pub fn launcher_pids(&self) -> Vec<u32> {
        self.overview().trees.iter().filter_map(|tree| tree.pid()).collect()
    }

    /// For how long it has had no job and no running process. `None` while it has.
    pub fn idle_for(&self) -> Option<Duration> {
        self.overview().idle_since.map(|since| since.elapsed())
    }

    /// Whether it needs its place among the workers.
    pub fn is_busy(&self) -> bool {
        let needs_place = |turn: &Turn| turn.calls.as_ref().is_none_or(|it| it.strong_count() > 0);
        self.turns().open.as_ref().is_some_and(needs_place) || self.idle_for().is_none()
    }

    fn warm(&self, is_spare: bool) {
        let posting = self.claim().last_posting();
        self.address().tell(Message::Warm { posting, is_spare, span: Span::current() });
    }

    fn address(&self) -> &Mailbox {
        &self.belongings.address
    }

    fn overview(&self) -> watch::Ref<'_, Overview> {
        self.belongings.overview.borrow()
    }

    fn turns(&self) -> std::sync::MutexGuard<'_, Turns> {
        lock(&self.belongings.turns)
    }

    pub fn require_open(&self, scope: &Scope) -> Result<(Arc<Claim>, Turn), Refusal> {
        let turns = self.turns();
        let Some(turn) = turns.open.as_ref().filter(|turn| turn.scope == *scope) else {
            let advice = "This turn has ended, so it can start no more work. Use the ids in the \
                          user's latest message.";
            return Err(Refusal::Conflict(advice.to_owned()));
        };
        Ok((turns.claim.clone(), turn.clone()))
    }
}
