//! What others hold of a job: a view of it, and a way to write to the task that owns it.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;

use super::state::Stop;
use super::view::{Answer, JobStatus, JobView, Question};
use crate::history::JobRef;
use crate::refusal::Refusal;
use crate::scope::{Id, Scope};
use crate::tools::Tool;

#[derive(Debug)]
pub struct Job {
    pub id: Id,
    pub scope: Scope,
    pub tool: &'static Tool,
    /// Cancelled when its work should stop.
    pub(in crate::thread) stopping: CancellationToken,
    pub(super) view: watch::Receiver<JobView>,
    /// Holds at most a message for each call that is being served, and two for each job's work.
    pub(super) owner: mpsc::UnboundedSender<(Id, JobMessage)>,
}

#[derive(Debug)]
pub enum JobMessage {
    Progress(Arc<str>),
    Ask(Question, oneshot::Sender<Answer>),
    Answer(Answer, oneshot::Sender<Result<(), Refusal>>),
    /// The work has stopped waiting for an answer.
    Withdraw,
    Stop(Stop),
}

impl Job {
    pub fn view(&self) -> JobView {
        self.view.borrow().clone()
    }

    pub fn status(&self) -> JobStatus {
        self.view.borrow().status
    }

    pub fn watch(&self) -> watch::Receiver<JobView> {
        let mut changes = self.view.clone();
        changes.mark_unchanged();
        changes
    }

    /// Waits until it is over, or for `limit`.
    pub async fn settled(&self, limit: Duration) {
        let mut changes = self.watch();
        let _ = tokio::time::timeout(limit, changes.wait_for(|view| view.status.is_final())).await;
    }

    /// Does nothing to a job that is over.
    pub fn cancel(&self, reason: &'static str) {
        self.send(JobMessage::Stop(Stop::Cancelled(reason)));
    }

    /// When it returns, the view no longer shows that request.
    pub async fn answer(&self, answer: Answer) -> Result<(), Refusal> {
        let (outcome, taken) = oneshot::channel();
        self.send(JobMessage::Answer(answer, outcome));
        taken.await.unwrap_or_else(|_| Err(Refusal::Unknown("That job is over.".to_owned())))
    }

    /// `None` if the job is stopped before anyone answers. Dropping the wait withdraws the request.
    pub(in crate::thread) async fn ask(&self, question: Question) -> Option<Answer> {
        struct Withdrawal<'a>(&'a Job);
        impl Drop for Withdrawal<'_> {
            fn drop(&mut self) {
                self.0.send(JobMessage::Withdraw);
            }
        }
        let _withdrawal = Withdrawal(self);
        let (answer, answered) = oneshot::channel();
        self.send(JobMessage::Ask(question, answer));
        answered.await.ok()
    }

    pub(in crate::thread) fn show_progress(&self, output: &str) {
        self.send(JobMessage::Progress(output.into()));
    }

    pub(in crate::thread) fn reference(&self) -> JobRef {
        let Scope { env_id, thread_id, turn_id } = &self.scope;
        JobRef {
            job_id: self.id.to_string(),
            env_id: env_id.to_string(),
            thread_id: thread_id.to_string(),
            turn_id: turn_id.to_string(),
        }
    }

    fn send(&self, message: JobMessage) {
        // A thread that has closed has settled all its jobs.
        let _ = self.owner.send((self.id.clone(), message));
    }
}
