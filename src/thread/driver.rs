//! The life of one job: sent once, answered as it asks, stopped by cancel or deadline, and settled once.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use jiff::Timestamp;
use serde_json::{Map, Value};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::claim::Claim;
use super::commit::Commits;
use super::job::{Progress, Question, Stop};
use super::link::{Link, Route};
use super::slots::Permits;
use super::{Event, EventKind, Events, Job, JobStatus, JobView, PermissionRequest, Reply, Thread};
use crate::config::Approver;
use crate::history::Entry;
use crate::sandbox::Mark;
use crate::scope::Id;
use crate::tasks::{blocking, lock};
use crate::tools::budget::{self, ENVELOPE_BYTES};
use crate::tools::clip;
use crate::worker::frames::{Done, FromWorker, Request, ToWorker};

/// A worker that has not confirmed a cancel by then is blocked, and is killed.
pub const CANCEL_GRACE: Duration = Duration::from_secs(5);
const MAX_NOTES: usize = 6;
const NOTE_BYTES: usize = 400;

pub struct Driver {
    pub thread: Arc<Thread>,
    pub claim: Arc<Claim>,
    pub job: Arc<Job>,
    pub route: Route,
    pub notes: Vec<String>,
    pub commits: Commits,
    /// Set once a command may have started.
    pub command: Option<Mark>,
    events: Option<Arc<Events>>,
    places: Option<Permits>,
    summary: String,
    approver: Option<Approver>,
}

impl Driver {
    /// Sends the call.
    pub fn start(
        thread: Arc<Thread>,
        job: Arc<Job>,
        events: Option<Arc<Events>>,
        link: &Arc<Link>,
        input: Map<String, Value>,
        note: Option<String>,
    ) -> Self {
        let route = link.route(&job.id);
        link.send(&ToWorker::Call { job: &job.id, tool: &job.view.borrow().tool, input: &input });
        let summary = thread.services.recorder.summary(&input);
        let (claim, notes, commits) = (thread.claim(), Vec::from_iter(note), Commits::default());
        let driver = Self {
            thread,
            claim,
            job,
            route,
            notes,
            commits,
            command: None,
            events,
            places: None,
            summary,
            approver: None,
        };
        driver.announce(EventKind::Start, Some(input.into()));
        driver
    }

    pub async fn run(mut self, places: Permits) {
        self.places = Some(places);
        let (job, link) = (self.job.clone(), self.route.link.clone());
        let job_timeout = self.thread.services.settings.limits.job_timeout;
        let deadline = async {
            sleep(job_timeout).await;
            job.halt(Stop::Deadline);
            std::future::pending().await
        };
        let done =
            tokio::select! { biased; done = self.converse() => done, never = deadline => never };
        let done = done.unwrap_or_else(|| {
            let cause = link.cause().unwrap_or("the worker is gone");
            if !job.cancelled.is_cancelled() {
                tracing::warn!(job = %job.id, "a job lost its worker");
            }
            let error = format!(
                "The job did not finish: {cause}. It was not retried, and may have had some effect."
            );
            (Done { error: Some(error), ..Done::default() }, usize::MAX)
        });
        self.places = None;
        self.settle(done.0, done.1);
    }

    /// The last frame and its size, or nothing if the worker went first.
    async fn converse(&mut self) -> Option<(Done, usize)> {
        let (job, link) = (self.job.clone(), self.route.link.clone());
        loop {
            let frame = tokio::select! {
                biased;
                () = job.cancelled.cancelled() => break,
                frame = self.route.frames.recv() => frame?,
            };
            match frame.message {
                FromWorker::Done(done) => return Some((done, frame.json_bytes)),
                FromWorker::Progress { output, .. } => self.progress(&output),
                FromWorker::Request { request, .. } => {
                    let answer = self.serve(request, frame.contents).await;
                    self.answer(answer);
                }
                FromWorker::Ready { .. } | FromWorker::Processes { .. } => {}
            }
        }

        self.update(|view| view.status = JobStatus::Cancelling);
        link.send(&ToWorker::Cancel { job: &job.id });
        let confirmation = async {
            loop {
                let frame = self.route.frames.recv().await?;
                match frame.message {
                    FromWorker::Done(done) => return Some((done, frame.json_bytes)),
                    FromWorker::Request { .. } => self.answer(Err(stopped())),
                    _ => {}
                }
            }
        };
        if let Ok(done) = timeout(CANCEL_GRACE, confirmation).await {
            return done;
        }
        link.stop(format!(
            "the worker did not confirm a cancel in {} s and was killed",
            CANCEL_GRACE.as_secs()
        ));
        link.gone.cancelled().await;
        None
    }

    async fn serve(&mut self, request: Request, contents: Bytes) -> Result<Value> {
        match request {
            Request::Ask { permission, patterns, metadata } => {
                self.ask(permission, patterns, metadata).await?
            }
            Request::Commit(commit) => return self.commit(commit, contents).await,
            Request::Formatted { paths } => self.amend(paths).await?,
            Request::Decode { charset } => {
                let encoding = encoding_rs::Encoding::for_label_no_replacement(charset.as_bytes());
                return Ok(blocking(move || {
                    encoding.map(|encoding| encoding.decode(&contents).0).into()
                })
                .await);
            }
            Request::Command => self.before_command().await?,
        }
        Ok(Value::Null)
    }

    fn answer(&self, answer: Result<Value>) {
        let (value, error) = answer
            .map_or_else(|error| (Value::Null, Some(format!("{error:#}"))), |value| (value, None));
        self.route.link.send(&ToWorker::Answer { job: &self.job.id, value, error });
    }

    /// Fails if the job is stopped, or the worker goes, first.
    pub async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        tokio::select! {
            biased;
            () = self.job.cancelled.cancelled() => Err(stopped()),
            () = self.route.link.gone.cancelled() => Err(stopped()),
            value = work => Ok(value),
        }
    }

    pub async fn ask(
        &mut self,
        permission: String,
        patterns: Vec<String>,
        metadata: Value,
    ) -> Result<()> {
        let (id, (answer, answered)) = (Id::mint("per"), oneshot::channel());
        let approver = self.claim.approver(&self.thread.services);
        *lock(&self.job.question) = Some(Question { id: id.clone(), approver, answer });
        self.update(|view| {
            view.status = JobStatus::AwaitingPermission;
            view.permission =
                Some(Arc::new(PermissionRequest { id, permission, patterns, metadata }));
        });
        // Requests that nobody answers must not keep other threads from working.
        let yielded = self.places.as_mut().and_then(|places| places.in_server.take()).is_some();
        let answered = self.unless_stopped(answered).await;
        lock(&self.job.question).take();
        self.update(|view| (view.status, view.permission) = (JobStatus::Running, None));
        match answered?.context("The job was stopped.")? {
            (Reply::Once, by) => self.approver = Some(by),
            (Reply::Reject, _) => bail!(
                "Permission was rejected, so nothing was done. Do not ask for the same again."
            ),
        }
        if yielded {
            let slot = self.unless_stopped(self.thread.services.running_jobs.take_again()).await?;
            if let Some(places) = &mut self.places {
                places.in_server = slot;
            }
        }
        Ok(())
    }

    fn progress(&self, output: &str) {
        let start =
            output.len().saturating_sub(self.thread.services.settings.limits.reply_bytes / 8);
        let output = output[output.ceil_char_boundary(start)..].into();
        self.job.view.send_modify(|view| {
            (view.progress, view.updated_at) = (Some(Progress { output }), Timestamp::now())
        });
        self.announce(EventKind::Progress, None);
    }

    fn settle(mut self, mut done: Done, frame_bytes: usize) {
        self.commits.release();
        self.after_command();
        self.thread.touch();
        if let Some(seen) = done.seen {
            self.thread.versions.remember(seen.path, seen.version);
        }
        let saved = self.commits.saved;
        let limits = &self.thread.services.settings.limits;
        let (status, error) = match self.job.stop.get() {
            // A change that was made is reported as made, however late the cancel came.
            _ if saved && done.error.is_none() => (JobStatus::Completed, None),
            Some(Stop::Cancelled(reason)) => {
                (JobStatus::Cancelled, Some(format!("The job was cancelled: {reason}.")))
            }
            Some(Stop::Deadline) => {
                let seconds = limits.job_timeout.as_secs();
                let advice = "(OPENCODE_MCP_JOB_TIMEOUT_SECONDS). Run long commands with opencode_process_start";
                (
                    JobStatus::Failed,
                    Some(format!("The job timed out at its deadline of {seconds} s {advice}.")),
                )
            }
            None if done.error.is_some() || done.result.is_none() => (
                JobStatus::Failed,
                Some(done.error.unwrap_or_else(|| "The worker gave no result.".to_owned())),
            ),
            None => (JobStatus::Completed, None),
        };
        let saved_anyway = (saved && status != JobStatus::Completed)
            .then(|| "The file change was saved.".to_owned());
        let notes = self.notes.iter().chain(&saved_anyway).chain(&done.notes).take(MAX_NOTES);
        let notes: Vec<_> =
            notes.map(|note| clip(note, NOTE_BYTES.min(limits.reply_bytes / 32))).collect();
        let error = error.map(|error| clip(&error, limits.reply_bytes / 8));
        let room = limits.reply_bytes - budget::size(&(&notes, &error));
        self.update(|view| {
            if let Some(result) =
                done.result.as_mut().filter(|_| frame_bytes > room - ENVELOPE_BYTES)
            {
                budget::fit_result(&view.tool, result, room);
            }
            // Without a result, what a command had written so far is all there is of its output.
            view.progress = view.progress.take().filter(|_| done.result.is_none());
            (view.status, view.error, view.notes, view.result) =
                (status, error, notes, done.result.map(Arc::new));
        });
        tracing::debug!(job = %self.job.id, tool = %self.job.view.borrow().tool, "job {}", status.name());
    }

    fn update(&self, change: impl FnOnce(&mut JobView)) {
        self.job.view.send_modify(|view| {
            change(view);
            view.updated_at = Timestamp::now();
        });
        self.announce(EventKind::Update, None);
    }

    /// Tells the record and the owner.
    fn announce(&self, kind: EventKind, input: Option<Value>) {
        let view = self.job.view.borrow();
        if kind != EventKind::Progress {
            let entry = Entry {
                job: self.job.reference(),
                time: view.created_at,
                tool: view.tool.to_string(),
                summary: self.summary.clone(),
                approver: self.approver.map(|by| {
                    if by == Approver::Client { "client" } else { "operator" }.to_owned()
                }),
                outcome: view.status.name().to_owned(),
                exit: None,
            };
            self.thread.services.recorder.record(&self.claim, entry);
        }
        if let Some(events) = &self.events {
            let event = Event { kind, job: view.clone(), input, scope: self.job.scope.clone() };
            events.push(event.lightened(&self.thread.services.settings.limits));
        }
    }
}

pub fn stopped() -> anyhow::Error {
    anyhow::anyhow!("The job was stopped.")
}
