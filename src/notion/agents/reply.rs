//! One turn's events, and what the user may see of them.

use serde_json::Value;

use crate::chat::{Counters, Ending, Failure, TextEdit, Update, Usage};
use crate::notion::Lenient;
use crate::notion::http::{Http, MAX_REPLY_BYTES, REPLY_TOO_LARGE};
use crate::notion::public_text::PublicText;

#[derive(Default)]
pub struct ReplyBuilder {
    /// The sequence and id of the latest committed event, from which the turn resumes.
    pub position: Option<(u64, String)>,
    pub ending: Option<Ending>,
    /// The block that the next message fills. A preview and its committed form need not share an
    /// id.
    block: usize,
    preview: String,
    committed_id: Option<String>,
    committed_bytes: usize,
}

impl ReplyBuilder {
    /// Takes a preview or a committed event. Those seen before change nothing.
    pub fn read(
        &mut self,
        event: &Value,
        turn_id: &str,
        http: &Http,
    ) -> Result<Vec<Update>, Failure> {
        let sequence = event["sequence"].as_u64();
        if self.ending.is_some()
            || sequence.zip(self.position.as_ref()).is_some_and(|(new, (seen, _))| new <= *seen)
        {
            return Ok(Vec::new());
        }
        if let Some(sequence) = sequence {
            self.position = Some((sequence, event["id"].text().into()));
        }
        let mut updates = Vec::new();
        match event["type"].text() {
            "agent.message"
                if self.committed_id.as_deref() != Some(event["id"].text())
                    || sequence.is_some() =>
            {
                if let Some(edit) = self.message(event, sequence.is_some())? {
                    updates.push(Update::Text(edit));
                }
                if let Some(ran) = event["metadata"]["model"].as_str() {
                    updates.push(Update::Model { ran: ran.into(), instead_of: None });
                }
            }
            "user.message"
                if event["metadata"]["turn_id"].as_str().is_some_and(|other| other != turn_id) =>
            {
                self.ending = Some(Ending::Failed(Failure::StoppedEarly));
            }
            "session.status" => {
                // It is the only count that this API gives, so it also stands for the context.
                if let Some(counters) = counters(&event["usage"]) {
                    let usage = Usage { last: Some(counters), total: Some(counters) };
                    updates.push(Update::Usage(usage));
                }
                self.ending = ending(event, http);
            }
            _ => {}
        }
        Ok(updates)
    }

    fn message(&mut self, event: &Value, is_committed: bool) -> Result<Option<TextEdit>, Failure> {
        let parts = event["content"].items().iter().filter(|part| part["type"] == "text");
        let public = PublicText::of(parts.map(|part| part["text"].text()), is_committed);
        let edit = TextEdit::between(self.block, &self.preview, public.as_str());
        self.preview = public.as_str().into();
        if is_committed {
            self.committed_bytes += self.preview.len();
            self.preview.clear();
            self.committed_id = Some(event["id"].text().into());
            self.block += 1;
        }
        if self.committed_bytes > MAX_REPLY_BYTES { Err(REPLY_TOO_LARGE) } else { Ok(edit) }
    }
}

/// Only the total is certain to come. What is not known to be input counts as output, since
/// OpenCode shows no count that has none.
fn counters(usage: &Value) -> Option<Counters> {
    let [input, output, total] =
        ["input_tokens", "output_tokens", "total_tokens"].map(|name| usage[name].as_u64());
    let output = output.or_else(|| total?.checked_sub(input.unwrap_or(0)))?;
    let input = input.or_else(|| total?.checked_sub(output)).unwrap_or(0);
    Some(Counters { input, output, ..Counters::default() })
}

/// The ending that a session or a status event reports, if any.
pub fn ending(state: &Value, http: &Http) -> Option<Ending> {
    let code = state["error"]["code"].text();
    let message = state["error"]["message"].text();
    Some(Ending::Failed(match state["status"].text() {
        "completed" => return Some(Ending::Completed),
        "requires_action" => Failure::ConfirmationNeeded {
            about: state["required_actions"][0]["title"].as_str().map(|title| http.detail(title)),
        },
        "failed" if code.contains("credit_limit") => Failure::Quota { used: None },
        "failed" => Failure::Inference { detail: http.detail(&format!("{code}: {message}")) },
        "canceled" => Failure::StoppedEarly,
        "terminated" => Failure::ConversationGone,
        _ => return None,
    }))
}
