//! One tool call, and how others see it.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::{oneshot, watch};
use tokio_util::sync::CancellationToken;

use crate::config::Approver;
use crate::history::JobRef;
use crate::refusal::Refusal;
use crate::scope::{Id, Scope};
use crate::tasks::lock;
use crate::worker::frames::ToolResult;

#[derive(Debug)]
pub struct Job {
    pub id: Id,
    pub scope: Scope,
    pub view: watch::Sender<JobView>,
    pub cancelled: CancellationToken,
    /// Why it was first asked to stop.
    pub stop: OnceLock<Stop>,
    pub question: Mutex<Option<Question>>,
}

/// A job at one moment, as the wire has it. Cheap to clone.
#[derive(Clone, Debug, Serialize)]
pub struct JobView {
    pub job_id: Id,
    pub tool: Arc<str>,
    pub status: JobStatus,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scope: Option<Scope>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub progress: Option<Progress>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub permission: Option<Arc<PermissionRequest>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<Arc<ToolResult>>,
    /// Short lines for the model, beside the native output.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

/// The end of a running command's output.
#[derive(Clone, Debug, Serialize)]
pub struct Progress {
    pub output: Arc<str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobStatus {
    Running,
    AwaitingPermission,
    Cancelling,
    Completed,
    Failed,
    Cancelled,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct PermissionRequest {
    pub id: Id,
    pub permission: String,
    pub patterns: Vec<String>,
    pub metadata: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Reply {
    Once,
    Reject,
}

#[derive(Clone, Copy, Debug)]
pub enum Stop {
    Cancelled(&'static str),
    Deadline,
}

#[derive(Debug)]
pub struct Question {
    pub id: Id,
    /// The least authority that may answer.
    pub approver: Approver,
    pub answer: oneshot::Sender<(Reply, Approver)>,
}

impl JobStatus {
    pub fn is_final(self) -> bool {
        matches!(self, Self::Completed | Self::Failed | Self::Cancelled)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::AwaitingPermission => "awaiting_permission",
            Self::Cancelling => "cancelling",
            Self::Completed => "completed",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
        }
    }
}

impl PermissionRequest {
    /// All that is being asked for: the command, the diff, or else the patterns.
    pub fn detail(&self) -> String {
        let text = |field| self.metadata.get(field).and_then(Value::as_str);
        let context =
            [("in", "workdir"), ("typed into", "process"), ("redirected from", "redirected_from")];
        let lines = context
            .iter()
            .filter_map(|(label, field)| Some(format!("({label} {})\n", text(*field)?)));
        let subject = text("command")
            .or(text("diff"))
            .map_or_else(|| self.patterns.join("\n"), str::to_owned);
        lines.chain([subject]).collect()
    }
}

impl Job {
    pub fn new(tool: &str, scope: Scope, show_scope: bool) -> Self {
        let (id, now) = (Id::mint("job"), Timestamp::now());
        let view = JobView {
            job_id: id.clone(),
            tool: tool.into(),
            status: JobStatus::Running,
            created_at: now,
            updated_at: now,
            scope: show_scope.then(|| scope.clone()),
            progress: None,
            error: None,
            permission: None,
            result: None,
            notes: Vec::new(),
        };
        let (cancelled, stop, question) = Default::default();
        Self { id, scope, view: watch::Sender::new(view), cancelled, stop, question }
    }

    pub fn view(&self) -> JobView {
        self.view.borrow().clone()
    }

    pub fn status(&self) -> JobStatus {
        self.view.borrow().status
    }

    pub fn watch(&self) -> watch::Receiver<JobView> {
        self.view.subscribe()
    }

    /// Who may answer the open permission request, if there is one.
    pub fn approver(&self) -> Option<Approver> {
        lock(&self.question).as_ref().map(|question| question.approver)
    }

    /// Waits until it is over, or for `limit`.
    pub async fn settled(&self, limit: Duration) {
        let _ =
            tokio::time::timeout(limit, self.watch().wait_for(|view| view.status.is_final())).await;
    }

    /// Does nothing to a job that is over.
    pub fn cancel(&self, reason: &'static str) {
        self.halt(Stop::Cancelled(reason));
    }

    pub fn halt(&self, stop: Stop) {
        let _ = self.stop.set(stop);
        lock(&self.question).take();
        self.cancelled.cancel();
    }

    /// An answer covers one request, once.
    pub fn reply(&self, permission_id: &str, reply: Reply, by: Approver) -> Result<(), Refusal> {
        let mut open = lock(&self.question);
        if open.as_ref().is_some_and(|question| by < question.approver) {
            let advice =
                "Only the user can answer this request. Wait for the job with opencode_job_result.";
            return Err(Refusal::Conflict(advice.to_owned()));
        }
        let question = open.take_if(|question| *question.id == *permission_id).ok_or_else(|| {
            let advice = "That permission_id is not what this job is waiting for. List the open requests again.";
            Refusal::Unknown(advice.to_owned())
        })?;
        let _ = question.answer.send((reply, by));
        Ok(())
    }

    pub fn reference(&self) -> JobRef {
        let Scope { env_id, thread_id, turn_id } = &self.scope;
        JobRef {
            job_id: self.id.to_string(),
            env_id: env_id.to_string(),
            thread_id: thread_id.to_string(),
            turn_id: turn_id.to_string(),
        }
    }
}
