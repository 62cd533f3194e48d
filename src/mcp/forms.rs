//! Puts a request to the person in their client's own form, which MCP calls elicitation.
//!
//! Up to revision 2025-11-25 a form is a request of ours, and its answer is a response. From
//! 2026-07-28 it is the call's result, and the client repeats the call with the answer.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Mutex;

use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::auth::new_secret;
use crate::config::Grant;
use crate::engine::{Consent, Engine};
use crate::scope::Id;
use crate::tasks::lock;
use crate::thread::{Job, JobView, Question};

/// Neither an `initialize` nor a form's answer is longer, so nothing longer is parsed for them.
pub const SMALL_BYTES: usize = 64 << 10;
const FORM_PREFIX: &str = "notioncode-form-";
const MAX_FORMS: usize = 1024;
/// A person must see all that they allow, so a longer request is left to the terminal.
const MAX_DETAIL_BYTES: usize = 16 << 10;
/// The messages that may wait for a slow client.
const OUTLET_MESSAGES: usize = 64;

/// Takes JSON-RPC messages of ours to the client.
#[derive(Clone, Debug)]
pub struct Outlet(mpsc::Sender<Value>);

/// The forms that have been shown, oldest first.
#[derive(Debug, Default)]
pub struct Forms(Mutex<VecDeque<Form>>);

#[derive(Clone, Debug)]
pub struct Form {
    /// Only the client that was shown the form knows it. The model does not.
    pub id: String,
    pub job_id: Id,
    permission_id: Id,
    /// Cancelled once the form has come back, with or without an answer.
    pub returned: CancellationToken,
    is_spent: bool,
}

/// A JSON-RPC response, which can only be to a form.
#[derive(Debug, Deserialize)]
pub struct Returned {
    pub id: String,
    #[serde(default)]
    pub result: Value,
}

impl Returned {
    pub fn parse(message: &[u8]) -> Option<Self> {
        let names_form = |text: &str| text.contains(FORM_PREFIX);
        if message.len() > SMALL_BYTES || !str::from_utf8(message).is_ok_and(names_form) {
            return None;
        }
        let message: Value = serde_json::from_slice(message).ok()?;
        let is_response = message.get("result").or(message.get("error")).is_some();
        is_response.then(|| serde_json::from_value(message).ok())?
    }
}

impl Outlet {
    pub fn open() -> (Self, mpsc::Receiver<Value>) {
        let (sender, messages) = mpsc::channel(OUTLET_MESSAGES);
        (Self(sender), messages)
    }

    /// Shows the form, and takes it down if its request ends some other way.
    pub fn show(&self, form: &Form, mut request: Value, job: &Job) {
        request["jsonrpc"] = "2.0".into();
        request["id"] = form.id.as_str().into();
        if self.0.try_send(request).is_err() {
            return form.returned.cancel();
        }
        let outlet = self.0.clone();
        let form = form.clone();
        let mut changes = job.watch();
        tokio::spawn(async move {
            let is_over = |view: &JobView| {
                view.question.as_ref().is_none_or(|open| open.whole.id != form.permission_id)
            };
            let ended = async { changes.wait_for(is_over).await.is_ok() };
            if form.returned.run_until_cancelled(ended).await.is_some() {
                let _ = outlet.try_send(json!({
                    "jsonrpc": "2.0", "method": "notifications/cancelled",
                    "params": {"requestId": form.id},
                }));
            }
        });
    }
}

impl Forms {
    pub fn of(&self, question: &Question) -> Option<Form> {
        lock(&self.0).iter().rfind(|form| form.permission_id == question.whole.id).cloned()
    }

    /// The form, and the request that shows it. `None` if it is too long to show whole.
    pub fn open(&self, job: &Job, question: &Question, root: &Path) -> Option<(Form, Value)> {
        let request = request(question, root)?;
        let form = Form {
            id: format!("{FORM_PREFIX}{}", new_secret()),
            job_id: job.id.clone(),
            permission_id: question.whole.id.clone(),
            returned: CancellationToken::new(),
            is_spent: false,
        };
        let mut forms = lock(&self.0);
        if forms.len() == MAX_FORMS {
            forms.pop_front();
        }
        forms.push_back(form.clone());
        Some((form, request))
    }

    /// Acts on what came back, once. Gives the form's job, or `None` if there is no such form.
    pub async fn take_back(&self, engine: &Engine, id: &str, result: &Value) -> Option<Id> {
        let form = {
            let mut forms = lock(&self.0);
            let form = forms.iter_mut().find(|form| form.id == id)?;
            std::mem::replace(form, Form { is_spent: true, ..form.clone() })
        };
        if let Some(verdict) = verdict(result).filter(|_| !form.is_spent) {
            let reason = result["content"]["reason"].as_str();
            if let Err(refusal) = engine.approve(&form.permission_id, verdict, reason).await {
                tracing::info!("a form's answer was not taken: {refusal}");
            }
        }
        form.returned.cancel();
        Some(form.job_id)
    }
}

/// A form that is dismissed, or accepted with no choice made, leaves the request waiting.
fn verdict(result: &Value) -> Option<Consent> {
    match (result["action"].as_str()?, result["content"]["answer"].as_str()) {
        ("accept", Some("once")) => Some(Consent::Once),
        ("accept", Some("always")) => Some(Consent::Always),
        ("accept", Some("no")) | ("decline", _) => Some(Consent::Reject),
        _ => None,
    }
}

fn request(Question { whole, always, .. }: &Question, root: &Path) -> Option<Value> {
    let detail = whole.detail();
    if detail.len() > MAX_DETAIL_BYTES {
        return None;
    }
    let root = root.display();
    let mut lines = vec![format!("The AI wants {} permission in {root}:", whole.permission)];
    // The bar keeps a line of the request from passing for ours.
    lines.extend(detail.lines().map(|line| format!("| {line}")));
    let mut answers = vec!["once", "no"];
    if !always.is_empty() {
        answers.insert(1, "always");
        lines.push(format!("\"always\" grants this project: {}", Grant::list(always)));
    }
    let message = lines.iter().map(|line| visible(line)).collect::<Vec<_>>().join("\n");
    let properties = json!({
        "answer": {"type": "string", "title": "Allow it?", "enum": answers},
        "reason": {"type": "string", "title": "If not, what should the AI be told?"},
    });
    let schema = json!({"type": "object", "properties": properties, "required": ["answer"]});
    Some(json!({
        "method": "elicitation/create",
        "params": {"mode": "form", "message": message, "requestedSchema": schema},
    }))
}

/// Spells out the characters that could hide or reorder text.
fn visible(line: &str) -> String {
    let spell = |character: char| match character {
        '\t' | '"' | '\'' | '\\' => character.to_string(),
        _ => character.escape_debug().to_string(),
    };
    line.chars().map(spell).collect()
}
