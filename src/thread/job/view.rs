//! A job at one moment, as the wire has it.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Value, json};

use crate::config::{Approver, Grant};
use crate::scope::{Id, Scope};
use crate::secrets::Mask;
use crate::tools::budget::size;
use crate::tools::{Tool, ToolResult, fit};

/// The field of a request's metadata that only a person may see, since it may hold a secret.
const PRIVATE: &str = "private";

/// The permission that `opencode_unsandboxed` asks for.
pub const UNSANDBOXED: &str = "unsandboxed";

/// Cheap to clone.
#[derive(Clone, Debug, Serialize)]
pub struct JobView {
    pub job_id: Id,
    pub tool: &'static Tool,
    pub status: JobStatus,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scope: Option<Scope>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub progress: Option<Progress>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(rename = "permission", skip_serializing_if = "Option::is_none")]
    pub question: Option<Question>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<Arc<ToolResult>>,
    /// Short lines for the model, beside the native output.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// What came of its last request.
    #[serde(skip)]
    pub decision: Option<Decision>,
    /// Whether any of its requests was rejected.
    #[serde(skip)]
    pub was_refused: bool,
    /// How its command ended: the status, or the signal's name.
    #[serde(skip)]
    pub exit: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    AllowedBy(Approver),
    Rejected,
    /// It is so from the moment of asking until an answer comes.
    Unanswered,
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

/// A request that waits for its answer. The wire has its `brief`.
#[derive(Clone, Debug)]
pub struct Question {
    pub whole: Arc<PermissionRequest>,
    /// What a model may see: without `metadata.private`, and cut if the whole could push other
    /// jobs' events out of their queue.
    pub brief: Arc<PermissionRequest>,
    pub addressee: Addressee,
    /// What the answer "always" grants. Empty if there is no such answer.
    pub always: Vec<Grant>,
    /// Its page in the console. It holds no secret, and opens only in a paired browser.
    pub link: Option<String>,
}

/// Who a request is for. The operator can answer any.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Addressee {
    Client,
    Operator,
    /// What cannot be undone. A client may say no to it, but never yes.
    Person,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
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

#[derive(Clone, Debug)]
pub struct Answer {
    pub permission_id: String,
    pub reply: Reply,
    pub by: Approver,
    /// A person's words for the model, with a no.
    pub reason: Option<String>,
}

impl JobView {
    pub fn running(tool: &'static Tool, job_id: Id, shown_scope: Option<Scope>) -> Self {
        let now = Timestamp::now();
        Self {
            job_id,
            tool,
            status: JobStatus::Running,
            created_at: now,
            updated_at: now,
            scope: shown_scope,
            progress: None,
            error: None,
            question: None,
            result: None,
            notes: Vec::new(),
            decision: None,
            was_refused: false,
            exit: None,
        }
    }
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

impl Question {
    /// Takes time that grows with the request.
    pub fn new(request: PermissionRequest, addressee: Addressee, brief_bytes: usize) -> Self {
        let whole = Arc::new(request);
        let brief = whole.clipped(brief_bytes).map_or_else(|| whole.clone(), Arc::new);
        Self { whole, brief, addressee, always: Vec::new(), link: None }
    }

    /// What a model is to tell the user, after "ask them to".
    pub fn how_to_answer(&self) -> String {
        let command = format!("run `notioncode approve {}`", self.whole.id);
        match &self.link {
            Some(link) => format!("open {link} or {command}"),
            None => command,
        }
    }

    /// What only a person can allow stays exact for them: a mask could hide what they agree to.
    pub fn masked(self, mask: &Mask) -> Self {
        if mask.is_empty() {
            return self;
        }
        let is_exact = self.addressee == Addressee::Person;
        let whole = if is_exact { self.whole } else { self.whole.masked(mask) };
        Self { whole, brief: self.brief.masked(mask), ..self }
    }
}

impl Serialize for Question {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.brief.serialize(serializer)
    }
}

impl PermissionRequest {
    /// Starts the one line of an unsandboxed command's `reason` that is the AI's own words.
    pub const AI_REASON: &str = "The AI's reason: ";

    pub fn new(permission: &str, patterns: Vec<String>, metadata: Value) -> Self {
        Self { id: Id::mint("per"), permission: permission.to_owned(), patterns, metadata }
    }

    /// All that is being asked for: the command, the diff, or else the patterns.
    pub fn detail(&self) -> String {
        const CONTEXT: [(&str, &str); 3] =
            [("in", "workdir"), ("typed into", "process"), ("redirected from", "redirected_from")];
        let text = |field| self.metadata.get(field).and_then(Value::as_str);
        let line = |(label, field)| Some(format!("({label} {})\n", text(field)?));
        let subject = match text("command").or(text("diff")) {
            Some(subject) => subject.to_owned(),
            None => self.patterns.join("\n"),
        };
        let context: String = CONTEXT.into_iter().filter_map(line).collect();
        let parts = [Some(&*subject), text("reason"), text(PRIVATE)];
        context + &parts.into_iter().flatten().collect::<Vec<_>>().join("\n")
    }

    fn masked(&self, mask: &Mask) -> Arc<Self> {
        let mut request = self.clone();
        request.patterns.iter_mut().for_each(|pattern| mask.apply(pattern));
        mask.apply_within(&mut request.metadata);
        Arc::new(request)
    }

    /// `None` if it fits as it is.
    fn clipped(&self, budget: usize) -> Option<Self> {
        if size(self) <= budget && self.metadata.get(PRIVATE).is_none() {
            return None;
        }
        let mut request = json!(self);
        request["metadata"].as_object_mut()?.shift_remove(PRIVATE);
        if fit(&mut request, budget) {
            request["metadata"]["clipped"] = true.into();
        }
        serde_json::from_value(request).ok()
    }
}
