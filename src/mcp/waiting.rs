//! How a call waits for a job or a batch: until it is over, or the caller has something to do.

use std::time::Duration;

use axum::http::request::Parts;
use rmcp::RoleServer;
use rmcp::model::ProgressNotificationParam;
use rmcp::service::RequestContext;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use super::asking::{Asking, Offer};
use super::http::JsonOnly;
use super::reader::Reader;
use super::reply;
use super::withdrawal::cancels_its_job;
use crate::thread::{Addressee, Batch, Job, JobStatus, JobView, Services, Thread};
use crate::tools::Kind;

/// Some clients restart their timeout on each progress notification, so one is sent even when
/// nothing has happened.
const HEARTBEAT: Duration = Duration::from_secs(5);
const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);

pub struct Waiter<'a> {
    pub services: &'a Services,
    pub thread: &'a Thread,
    pub context: &'a RequestContext<RoleServer>,
    pub asking: &'a Asking<'a>,
    /// Whether it waits on through a request for the user.
    pub is_patient: bool,
}

/// Who can answer the job's request. A reader cannot, so its requests are always for the user.
pub fn addressee(job: &Job, context: &RequestContext<RoleServer>) -> Option<Addressee> {
    Some(match job.view().question?.addressee {
        Addressee::Client if Reader::of(context).is_some() => Addressee::Operator,
        addressee => addressee,
    })
}

impl Waiter<'_> {
    /// Waits for `limit` at most. A call that is withdrawn meanwhile takes its job with it.
    pub async fn wait(&self, job: &Job, limit: Duration) {
        let ready = async {
            match self.thread.batch(job) {
                Some(batch) => self.until_batch_needs_caller(&batch).await,
                None => self.until_caller_is_needed(job).await,
            }
        };
        tokio::select! {
            biased;
            () = ready => {}
            () = self.context.ct.cancelled() => {}
            () = sleep(limit) => {}
            () = self.report_progress(job) => {}
        }
        if cancels_its_job(self.context) {
            job.cancel("the client withdrew the call");
        }
    }

    async fn until_batch_needs_caller(&self, batch: &Batch) {
        // Reads that are not held are worth having before the caller is sent off for one that is.
        if batch.job.tool.kind == Kind::BatchRead {
            let at_once = batch.tools.len().min(self.services.settings.limits.jobs_per_thread);
            for count in 1..=at_once {
                let Some(step) = batch.step(count).await else { break };
                let _ = step.watch().wait_for(|view| view.status != JobStatus::Running).await;
            }
        }
        // There is no step past the last, so the wait for it ends with the batch.
        for count in 1.. {
            let Some(step) = batch.step(count).await else { return };
            self.until_caller_is_needed(&step).await;
            if !step.status().is_final() {
                return;
            }
        }
    }

    async fn until_caller_is_needed(&self, job: &Job) {
        let mut changes = job.watch();
        loop {
            let JobView { question, status, .. } = changes.borrow_and_update().clone();
            let mut form_returned = CancellationToken::new();
            if let Some(question) = question {
                match self.asking.offer(job, &question, &self.thread.root()) {
                    Offer::Open(returned) => form_returned = returned,
                    Offer::NoForm if self.expects_answer(job) => {}
                    Offer::NoForm | Offer::InResult => return,
                }
            }
            if status.is_final() {
                return;
            }
            if let Some(Err(_)) = form_returned.run_until_cancelled(changes.changed()).await {
                return;
            }
        }
    }

    fn expects_answer(&self, job: &Job) -> bool {
        match addressee(job, self.context) {
            // A terminal that is merely open must not hold up what the client can answer.
            Some(Addressee::Client) => self.services.watchers.are_present(),
            _ => self.is_patient || self.thread.is_watched(),
        }
    }

    /// Never returns.
    async fn report_progress(&self, job: &Job) {
        let json_only = self
            .context
            .extensions
            .get::<Parts>()
            .is_some_and(|parts| parts.extensions.get::<JsonOnly>().is_some());
        let Some(token) = self.context.meta.get_progress_token().filter(|_| !json_only) else {
            return std::future::pending().await;
        };
        let mut changes = job.watch();
        for count in 1_u32.. {
            let heartbeat = Instant::now() + HEARTBEAT;
            sleep(PROGRESS_INTERVAL).await;
            tokio::select! { _ = changes.changed() => {}, () = sleep_until(heartbeat) => {} }
            let mut progress = ProgressNotificationParam::new(token.clone(), count.into());
            progress.message = Some(reply::progress(&changes.borrow_and_update()));
            let _ = self.context.peer.notify_progress(progress).await;
        }
    }
}
