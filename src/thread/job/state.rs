//! The states of a job, and every step between them.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::Instant;

use super::view::{Addressee, Answer, JobStatus, Question, Reply};
use crate::config::Approver;
use crate::refusal::Refusal;
use crate::tools::ToolResult;

/// A worker that has not confirmed a cancel by then is blocked, and is killed.
pub const CANCEL_GRACE: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub enum JobState {
    Running {
        deadline: Instant,
    },
    /// The job's own clock stands still, and the request has a deadline of its own.
    AwaitingPermission {
        question: Question,
        answer: oneshot::Sender<Answer>,
        expires: Instant,
        time_left: Duration,
    },
    /// Its work has been told to stop, and has not ended yet.
    Cancelling(Stop),
    /// Final: nothing that comes later changes it.
    Done(Outcome),
}

/// Why a job was first asked to stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    Cancelled(&'static str),
    Deadline,
    Unanswered,
}

/// What a job's work has to say when it ends.
#[derive(Debug, Default)]
pub struct WorkReport {
    pub result: Option<ToolResult>,
    pub error: Option<String>,
    pub notes: Vec<String>,
    /// Whether it has written its file change.
    pub saved: bool,
    pub exit: Option<String>,
}

#[derive(Debug)]
pub struct Outcome {
    pub ending: JobEnding,
    pub result: Option<Arc<ToolResult>>,
    pub notes: Vec<String>,
    pub exit: Option<String>,
}

#[derive(Debug)]
pub enum JobEnding {
    Completed,
    Failed(String),
    Cancelled(String),
}

impl WorkReport {
    pub fn failure(error: String) -> Self {
        Self { error: Some(error), ..Self::default() }
    }
}

impl JobState {
    pub fn start(time_limit: Duration) -> Self {
        Self::Running { deadline: Instant::now() + time_limit }
    }

    pub fn status(&self) -> JobStatus {
        match self {
            Self::Running { .. } => JobStatus::Running,
            Self::AwaitingPermission { .. } => JobStatus::AwaitingPermission,
            Self::Cancelling(_) => JobStatus::Cancelling,
            Self::Done(Outcome { ending: JobEnding::Completed, .. }) => JobStatus::Completed,
            Self::Done(Outcome { ending: JobEnding::Failed(_), .. }) => JobStatus::Failed,
            Self::Done(Outcome { ending: JobEnding::Cancelled(_), .. }) => JobStatus::Cancelled,
        }
    }

    /// When it is to be stopped, and why.
    pub fn deadline(&self) -> Option<(Instant, Stop)> {
        match self {
            Self::Running { deadline } => Some((*deadline, Stop::Deadline)),
            Self::AwaitingPermission { expires, .. } => Some((*expires, Stop::Unanswered)),
            Self::Cancelling(_) | Self::Done(_) => None,
        }
    }

    /// Only a running job can ask. For any other, `answer` is dropped.
    pub fn ask(&mut self, question: Question, answer: oneshot::Sender<Answer>, patience: Duration) {
        if let Self::Running { deadline } = *self {
            let now = Instant::now();
            let time_left = deadline.saturating_duration_since(now);
            *self =
                Self::AwaitingPermission { question, answer, expires: now + patience, time_left };
        }
    }

    /// An answer covers one request, once.
    pub fn answer(&mut self, given: &Answer) -> Result<(), Refusal> {
        let unknown = || {
            let advice = "That permission_id is not what this job is waiting for. List the open \
                          requests again.";
            Refusal::Unknown(advice.to_owned())
        };
        let Self::AwaitingPermission { question, .. } = self else { return Err(unknown()) };
        let may_answer = match question.addressee {
            _ if given.by == Approver::Operator => true,
            Addressee::Client => true,
            Addressee::Operator => false,
            Addressee::Person => given.reply == Reply::Reject,
        };
        if !may_answer {
            let advice =
                "Only the user can answer this request. Wait for the job with opencode_job_result.";
            return Err(Refusal::Conflict(advice.to_owned()));
        }
        if *question.whole.id != given.permission_id {
            return Err(unknown());
        }
        if let Some(answer) = self.resume() {
            // Work that no longer waits is about to end.
            let _ = answer.send(given.clone());
        }
        Ok(())
    }

    /// Goes on with no answer, if the work has stopped waiting for one. Says whether it had.
    pub fn withdraw(&mut self) -> bool {
        let is_abandoned =
            matches!(self, Self::AwaitingPermission { answer, .. } if answer.is_closed());
        is_abandoned && self.resume().is_some()
    }

    /// The first reason stands.
    pub fn stop(&mut self, why: Stop) {
        if let Self::Running { .. } | Self::AwaitingPermission { .. } = self {
            *self = Self::Cancelling(why);
        }
    }

    /// `time_limit` is only for the message of a job that ran into it.
    pub fn finish(&mut self, report: WorkReport, time_limit: Duration) {
        let WorkReport { result, error, mut notes, saved, exit } = report;
        let ending = match (&*self, error) {
            (Self::Done(_), _) => return,
            // A change that was made is reported as made, however late the cancel came.
            (_, None) if saved => JobEnding::Completed,
            (Self::Cancelling(why), _) => why.ending(time_limit),
            (_, Some(error)) => JobEnding::Failed(error),
            (_, None) if result.is_none() => {
                JobEnding::Failed("The worker gave no result.".to_owned())
            }
            (_, None) => JobEnding::Completed,
        };
        if saved && !matches!(ending, JobEnding::Completed) {
            notes.insert(0, "The file change was saved.".to_owned());
        }
        *self = Self::Done(Outcome { ending, result: result.map(Arc::new), notes, exit });
    }

    /// Goes on with the time that was left, and gives whoever was waiting.
    fn resume(&mut self) -> Option<oneshot::Sender<Answer>> {
        let Self::AwaitingPermission { time_left, .. } = *self else { return None };
        match std::mem::replace(self, Self::start(time_left)) {
            Self::AwaitingPermission { answer, .. } => Some(answer),
            _ => None,
        }
    }
}

impl Stop {
    fn ending(self, time_limit: Duration) -> JobEnding {
        let deadline =
            format!("deadline of {} s (OPENCODE_MCP_JOB_TIMEOUT_SECONDS)", time_limit.as_secs());
        match self {
            Self::Cancelled(reason) => {
                JobEnding::Cancelled(format!("The job was cancelled: {reason}."))
            }
            Self::Deadline => JobEnding::Failed(format!(
                "The job timed out at its {deadline}. Run long commands with \
                 opencode_process_start."
            )),
            Self::Unanswered => JobEnding::Failed(format!(
                "Nobody answered the request for permission, which timed out at its {deadline}. \
                 Ask the user to watch for it, then call again."
            )),
        }
    }
}
