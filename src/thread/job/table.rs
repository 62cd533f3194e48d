//! One thread's jobs. Only this table changes their states, and it runs their work and their
//! clocks.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::{mpsc, watch};
use tokio::task::{self, JoinError, JoinSet};
use tokio_util::sync::CancellationToken;

use super::handle::{Job, JobMessage};
use super::state::{JobEnding, JobState, Stop, WorkReport};
use super::view::{Decision, JobView, Progress, Reply};
use crate::scope::{Id, Scope};
use crate::tasks::sleep_until_some;
use crate::tools::Tool;

/// Older jobs are forgotten early when their images and PDFs take more than this.
const RETAINED_ATTACHMENT_BYTES: usize = 48 << 20;
/// Only a backstop: each of its calls has a deadline of its own.
const BATCH_TIME_LIMIT: Duration = Duration::from_secs(7 * 24 * 3600);

/// Told of each change to one job.
pub type Observer = Box<dyn FnMut(JobChange, &Job, &JobView) + Send>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum JobChange {
    Start,
    /// More output. Any later change of the job supersedes it.
    Progress,
    /// A new status.
    Update,
}

pub struct JobTable {
    /// Oldest first.
    entries: VecDeque<Entry>,
    work: JoinSet<WorkReport>,
    inbox: mpsc::UnboundedReceiver<(Id, JobMessage)>,
    address: mpsc::UnboundedSender<(Id, JobMessage)>,
    time_limit: Duration,
    retained: usize,
    shows_scope: bool,
}

struct Entry {
    job: Arc<Job>,
    state: JobState,
    view: watch::Sender<JobView>,
    work: task::Id,
    /// Dropped with the job's end, so that an old job holds nothing of its claim.
    observer: Option<Observer>,
}

impl JobTable {
    pub fn new(time_limit: Duration, retained: usize, shows_scope: bool) -> Self {
        let (address, inbox) = mpsc::unbounded_channel();
        let entries = VecDeque::new();
        Self { entries, work: JoinSet::new(), inbox, address, time_limit, retained, shows_scope }
    }

    /// The job goes on whether or not anyone waits for it.
    pub fn start<Work: Future<Output = WorkReport> + Send + 'static>(
        &mut self,
        tool: &'static Tool,
        scope: Scope,
        mut observer: Observer,
        work: impl FnOnce(Arc<Job>) -> Work,
    ) -> Arc<Job> {
        let id = Id::mint("job");
        let shown_scope = self.shows_scope.then(|| scope.clone());
        let (view, watched) = watch::channel(JobView::running(tool, id.clone(), shown_scope));
        let stopping = CancellationToken::new();
        let owner = self.address.clone();
        let job = Arc::new(Job { id, scope, tool, stopping, view: watched, owner });
        observer(JobChange::Start, &job, &view.borrow());
        let time_limit = if tool.kind.is_batch() { BATCH_TIME_LIMIT } else { self.time_limit };
        self.entries.push_back(Entry {
            job: job.clone(),
            state: JobState::start(time_limit),
            view,
            work: self.work.spawn(work(job.clone())).id(),
            observer: Some(observer),
        });
        self.forget_oldest();
        job
    }

    /// Waits for a message, the end of a job's work or a deadline, and acts on it. Cancel-safe.
    pub async fn step(&mut self) {
        let deadlines = self.entries.iter().enumerate().filter_map(|(index, entry)| {
            let (due, why) = entry.state.deadline()?;
            Some((due, index, why))
        });
        let next = deadlines.min_by_key(|(due, ..)| *due);
        tokio::select! {
            biased;
            Some((id, message)) = self.inbox.recv() => self.receive(&id, message),
            Some(ended) = self.work.join_next_with_id() => self.settle(ended),
            () = sleep_until_some(next.map(|(due, ..)| due)) => {
                if let Some((_, index, why)) = next {
                    self.entries[index].stop(why);
                }
            }
        }
    }

    /// Returns the jobs that are not over.
    pub fn cancel_all(&mut self, reason: &'static str) -> Vec<Arc<Job>> {
        let mut open = Vec::new();
        for entry in self.entries.iter_mut().filter(|entry| !entry.state.status().is_final()) {
            entry.stop(Stop::Cancelled(reason));
            open.push(entry.job.clone());
        }
        open
    }

    /// Oldest first.
    pub fn jobs(&self) -> impl Iterator<Item = &Arc<Job>> {
        self.entries.iter().map(|entry| &entry.job)
    }

    pub fn is_idle(&self) -> bool {
        self.work.is_empty()
    }

    fn receive(&mut self, id: &Id, message: JobMessage) {
        let Some(entry) = self.entries.iter_mut().rfind(|entry| entry.job.id == *id) else {
            return;
        };
        match message {
            JobMessage::Progress(output) => entry.show_progress(Progress { output }),
            JobMessage::Stop(why) => entry.stop(why),
            JobMessage::Ask(question, answer) => {
                entry.state.ask(question, answer, self.time_limit);
                entry.decide(Decision::Unanswered);
                entry.publish();
            }
            JobMessage::Withdraw => {
                if entry.state.withdraw() {
                    entry.publish();
                }
            }
            JobMessage::Answer(answer, outcome) => {
                let taken = entry.state.answer(&answer);
                match (&taken, answer.reply) {
                    (Err(_), _) => {}
                    (Ok(()), Reply::Reject) => entry.decide(Decision::Rejected),
                    (Ok(()), Reply::Once) => entry.decide(Decision::AllowedBy(answer.by)),
                }
                entry.publish();
                // The answer stands, though its sender may have gone.
                let _ = outcome.send(taken);
            }
        }
    }

    fn settle(&mut self, ended: Result<(task::Id, WorkReport), JoinError>) {
        let (work, report) = ended.unwrap_or_else(|panic| {
            tracing::error!("a job's work ended in a panic: {panic}");
            let error = "The job ended in an internal error of notioncode, which the server's log \
                         has. It was not retried, and may have had some effect.";
            (panic.id(), WorkReport::failure(error.to_owned()))
        });
        let Some(entry) = self.entries.iter_mut().rfind(|entry| entry.work == work) else { return };
        entry.state.finish(report, self.time_limit);
        entry.publish();
        entry.observer = None;
    }

    fn forget_oldest(&mut self) {
        while self.entries.len() > self.retained
            || self.entries.iter().map(Entry::attached).sum::<usize>() > RETAINED_ATTACHMENT_BYTES
        {
            let is_over = |entry: &Entry| entry.state.status().is_final();
            let Some(oldest) = self.entries.iter().position(is_over) else { break };
            self.entries.remove(oldest);
        }
    }
}

impl Entry {
    fn stop(&mut self, why: Stop) {
        self.state.stop(why);
        self.job.stopping.cancel();
        self.publish();
    }

    /// Observers learn of it with the next status.
    fn decide(&mut self, decision: Decision) {
        self.view.send_modify(|view| {
            view.decision = Some(decision);
            view.was_refused |= decision == Decision::Rejected;
        });
    }

    fn show_progress(&mut self, progress: Progress) {
        if !self.state.status().is_final() {
            self.announce(JobChange::Progress, |view, _| view.progress = Some(progress));
        }
    }

    /// Does nothing unless the status has changed.
    fn publish(&mut self) {
        if self.view.borrow().status != self.state.status() {
            self.announce(JobChange::Update, show_state);
        }
    }

    fn announce(&mut self, change: JobChange, alter: impl FnOnce(&mut JobView, &JobState)) {
        self.view.send_modify(|view| {
            alter(view, &self.state);
            view.updated_at = Timestamp::now();
        });
        if let Some(observer) = &mut self.observer {
            observer(change, &self.job, &self.view.borrow());
        }
    }

    fn attached(&self) -> usize {
        let JobState::Done(outcome) = &self.state else { return 0 };
        let attachments = outcome.result.iter().flat_map(|result| &result.attachments);
        attachments.map(|attachment| attachment.url.len()).sum()
    }
}

fn show_state(view: &mut JobView, state: &JobState) {
    view.status = state.status();
    view.question = match state {
        JobState::AwaitingPermission { question, .. } => Some(question.clone()),
        _ => None,
    };
    let JobState::Done(outcome) = state else { return };
    view.error = match &outcome.ending {
        JobEnding::Completed => None,
        JobEnding::Failed(error) | JobEnding::Cancelled(error) => Some(error.clone()),
    };
    // Without a result, what a command had written so far is all there is of its output.
    if outcome.result.is_some() {
        view.progress = None;
    }
    view.result.clone_from(&outcome.result);
    view.notes.clone_from(&outcome.notes);
    view.exit.clone_from(&outcome.exit);
}
