//! Merges a reply's text with its jobs into the AI SDK stream parts that the plugin hands to
//! OpenCode.
//!
//! Three kinds of part are our own, and the plugin acts on them itself: `text-correction`,
//! `tool-progress` and `permission-withdrawn`. So is the `final` field of `text-end`.

use std::collections::{BTreeMap, HashMap};

use secrecy::SecretString;
use serde_json::{Value, json};

use super::card::for_display;
use super::setup::ASK_TOOL;
use super::{Card, CardState, Counters, TextEdit, Usage};

/// The host sends a turn again if its error sounds passing, so the real message goes in a text
/// part.
const FAILED: &str = "The turn did not complete. The reason is shown above.";

/// One turn's output. Feed it in arrival order, and [`Self::take`] the parts after each call.
#[derive(Default)]
pub struct Parts {
    secrets: Vec<SecretString>,
    blocks: BTreeMap<usize, Block>,
    /// The block whose last piece is the host's open text. The host has at most one.
    open_block: Option<usize>,
    text_count: usize,
    cards: HashMap<String, Shown>,
    ready: Vec<Value>,
    /// Whether the user's no ended the turn, so that no reply is due.
    pub is_halted: bool,
    pub is_subagent: bool,
    may_have_failed_card: bool,
}

#[derive(Default)]
struct Block {
    text: String,
    pieces: Vec<Piece>,
}

/// A text part, showing its block from `start` up to the next piece. A card in mid-block starts a
/// new one.
struct Piece {
    id: String,
    start: usize,
    /// The text changed in a way that deltas could not say.
    is_stale: bool,
}

enum Shown {
    Open { tool: String, question: Option<String> },
    Closed,
}

impl Parts {
    /// No card will show any of `secrets`.
    pub fn new(secrets: Vec<SecretString>) -> Self {
        Self { secrets, ..Self::default() }
    }

    pub fn take(&mut self) -> Vec<Value> {
        std::mem::take(&mut self.ready)
    }

    /// The reply as it stands, for the journal.
    pub fn reply(&self) -> String {
        let texts: Vec<_> = self
            .blocks
            .values()
            .map(|block| block.text.as_str())
            .filter(|text| !text.is_empty())
            .collect();
        texts.join("\n\n")
    }

    pub fn text(&mut self, edit: &TextEdit) {
        let is_latest = self.blocks.last_key_value().is_none_or(|(&last, _)| edit.block >= last);
        let block = self.blocks.entry(edit.block).or_default();
        let only_grows = edit.keep == block.text.len();
        edit.apply(&mut block.text);
        if !only_grows || (!is_latest && self.open_block != Some(edit.block)) {
            for piece in block.pieces.iter_mut().rev() {
                piece.is_stale = true;
                if piece.start <= edit.keep {
                    break;
                }
                piece.start = edit.keep;
            }
            if !block.pieces.is_empty() {
                // When Notion starts a model call afresh, the withdrawn text should not stay above
                // the new.
                if block.text.is_empty() && self.open_block == Some(edit.block) {
                    self.close_text();
                }
                return;
            }
        }
        if self.open_block != Some(edit.block) {
            let id = self.start_text();
            self.blocks.entry(edit.block).or_default().pieces.push(Piece {
                id,
                start: edit.keep,
                is_stale: false,
            });
            self.open_block = Some(edit.block);
        }
        let id = self.blocks[&edit.block].pieces.last().map(|piece| &piece.id);
        self.ready.push(json!({"type": "text-delta", "id": id, "delta": edit.append}));
    }

    /// Our own words, such as that Notion ran another model. They are no part of the reply.
    pub fn notice(&mut self, text: &str) {
        let id = self.start_text();
        self.ready.extend([
            json!({"type": "text-delta", "id": id, "delta": text}),
            json!({"type": "text-end", "id": id}),
        ]);
    }

    /// Takes a job's latest state. States may be skipped or repeated.
    pub fn card(&mut self, card: &Card) {
        let Card { job_id, tool, state, .. } = card;
        let asked = match self.cards.get(job_id) {
            Some(Shown::Closed) => return,
            Some(Shown::Open { question, .. }) => question.clone(),
            None if matches!(state, CardState::ForHost) => return self.relay(card),
            None if tool == "todowrite" && !matches!(state, CardState::Failed { .. }) => {
                return self.todos(card);
            }
            None => {
                let call = json!({"providerExecuted": true, "dynamic": true});
                self.call(job_id, tool, &card.input, call);
                None
            }
        };
        let question = match state {
            CardState::AwaitingPermission { id, .. } => Some(format!("{job_id}-{id}")),
            _ => None,
        };
        if asked != question {
            self.withdraw(asked.as_deref());
        }
        self.cards
            .insert(job_id.clone(), Shown::Open { tool: tool.clone(), question: question.clone() });
        match (state, question.filter(|question| asked.as_ref() != Some(question))) {
            (CardState::AwaitingPermission { prompt, notice, .. }, Some(call_id)) => {
                if let Some(notice) = notice {
                    let shown = for_display(&json!(notice), &self.secrets);
                    self.notice(shown.as_str().unwrap_or_default());
                }
                if let Some(prompt) = prompt {
                    self.host_call(&call_id, ASK_TOOL, prompt);
                }
            }
            (CardState::Running { metadata: Some(metadata) }, _) => {
                let metadata = for_display(metadata, &self.secrets);
                self.ready.push(
                    json!({"type": "tool-progress", "toolCallId": job_id, "metadata": metadata}),
                );
            }
            (CardState::Completed { result }, _) => self.result(job_id, tool, result, false),
            (CardState::Failed { message }, _) => self.result(job_id, tool, &json!(message), true),
            _ => {}
        }
    }

    /// Gives every text its final form. Later edits belong to another reply.
    pub fn start_over(&mut self) {
        self.close_text();
        for block in std::mem::take(&mut self.blocks).values() {
            let ends =
                block.pieces.iter().skip(1).map(|piece| piece.start).chain([block.text.len()]);
            for (piece, end) in block.pieces.iter().zip(ends).filter(|(piece, _)| piece.is_stale) {
                let text = &block.text[piece.start..end];
                self.ready.push(json!({"type": "text-correction", "id": piece.id, "text": text}));
            }
        }
    }

    /// Always gives exactly one last part, since the host starts another model step when it gets
    /// none.
    pub fn finish(mut self, usage: Usage, failure: Option<&str>) -> Vec<Value> {
        self.close_text();
        for (job_id, shown) in std::mem::take(&mut self.cards) {
            if let Shown::Open { tool, question } = shown {
                self.withdraw(question.as_deref());
                self.result(&job_id, &tool, &json!("The turn ended before this job did."), true);
            }
        }
        let is_silent = self.blocks.values().all(|block| block.text.is_empty());
        self.start_over();
        match failure {
            Some(failure) => self.notice(failure),
            None if is_silent && !self.is_halted => self.notice("Notion AI gave no text in reply."),
            None => {}
        }
        // The host fails a subagent whose last step has a failed card. So it is made to take one
        // more, which gets the saved reply from the journal.
        let needs_step = self.is_subagent && self.may_have_failed_card && !self.is_halted;
        let reason = if needs_step { "tool-calls" } else { "stop" };
        self.ready.push(match failure {
            Some(_) => json!({"type": "error", "error": FAILED}),
            None => json!({
                "type": "finish", "finishReason": {"unified": reason},
                "usage": host_usage(usage.last),
                "providerMetadata": {"notion-ai": {"turnTotal": usage.total}},
            }),
        });
        self.ready
    }

    fn start_text(&mut self) -> String {
        self.close_text();
        self.text_count += 1;
        let id = format!("text-{}", self.text_count);
        self.ready.push(json!({"type": "text-start", "id": id}));
        id
    }

    fn close_text(&mut self) {
        let Some(open) = self.open_block.take() else { return };
        let Some(block) = self.blocks.get_mut(&open) else { return };
        let Some(piece) = block.pieces.last_mut() else { return };
        let mut end = json!({"type": "text-end", "id": piece.id});
        if piece.is_stale {
            piece.is_stale = false;
            end["final"] = json!(block.text[piece.start..]);
        }
        self.ready.push(end);
    }

    /// Only the host's own `todowrite` fills its sidebar, and it draws the card too.
    fn todos(&mut self, card: &Card) {
        if let CardState::Completed { .. } = card.state {
            self.cards.insert(card.job_id.clone(), Shown::Closed);
            self.host_call(&card.job_id, "todowrite", &card.input);
        }
    }

    /// Its input is what the host will run, so it is not cut for display.
    fn relay(&mut self, card: &Card) {
        self.may_have_failed_card = true;
        self.host_call(&card.job_id, &card.tool, &Value::Null);
        if let Some(call) = self.ready.last_mut() {
            call["input"] = card.input.to_string().into();
        }
    }

    /// A call that the host runs. The metadata keeps it from starting another model step
    /// afterwards.
    fn host_call(&mut self, id: &str, tool: &str, input: &Value) {
        self.call(id, tool, input, json!({"providerMetadata": {"providerExecuted": {}}}));
    }

    fn call(&mut self, id: &str, tool: &str, input: &Value, mut part: Value) {
        self.close_text();
        part["type"] = json!("tool-call");
        part["toolCallId"] = json!(id);
        part["toolName"] = json!(tool);
        part["input"] = json!(for_display(input, &self.secrets).to_string());
        self.ready.push(part);
    }

    fn result(&mut self, id: &str, tool: &str, result: &Value, is_error: bool) {
        self.may_have_failed_card |= is_error;
        self.cards.insert(id.into(), Shown::Closed);
        self.ready.push(json!({
            "type": "tool-result", "toolCallId": id, "toolName": tool, "dynamic": true,
            "isError": is_error, "result": for_display(result, &self.secrets),
        }));
    }

    /// The host would wait for ever on a prompt whose job has moved on.
    fn withdraw(&mut self, question: Option<&str>) {
        if let Some(id) = question {
            self.ready.push(json!({"type": "permission-withdrawn", "toolCallId": id}));
        }
    }
}

/// The host subtracts cache reads and writes from the total.
fn host_usage(last: Option<Counters>) -> Value {
    let Some(Counters { input, output, cache_read, cache_write }) = last else {
        return json!({"inputTokens": {}, "outputTokens": {}});
    };
    let read = cache_read.unwrap_or(0);
    let write = cache_write.unwrap_or(0);
    json!({
        "inputTokens": {
            "total": input.saturating_add(write), "noCache": input.saturating_sub(read),
            "cacheRead": read, "cacheWrite": write,
        },
        "outputTokens": {"total": output},
    })
}

#[cfg(test)]
mod tests;
