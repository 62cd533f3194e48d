//! One turn's steps, built from stream lines or stored records, and what the user may see of them.

use std::collections::{BTreeMap, HashMap};

use serde_json::Value;

use super::api::unwrap;
use super::conclusion::Conclusion;
use super::patch;
use super::step::{counters, growth, is_in_hidden_entry, take_list, weight};
use super::turn::WebTurn;
use crate::chat::{Counters, Failure, TextEdit, Update, Usage};
use crate::notion::Lenient;
use crate::notion::catalog::Selection;
use crate::notion::http::{MAX_REPLY_BYTES, REPLY_TOO_LARGE};
use crate::notion::public_text::PublicText;

const MAX_STEPS: usize = 10_000;
/// Notion stops a turn after this many model calls.
const STEP_LIMIT: usize = 100;
const INFERENCE: &str = "agent-inference";
const QUOTA: &str = "premium-feature-unavailable";
/// All that is kept of a step other than an inference. A tool's result can be large, and is never
/// shown.
const KEPT_FIELDS: [&str; 6] = ["id", "type", "state", "subType", "message", "featureAvailability"];

pub struct Transcript {
    thread_id: String,
    trace_id: String,
    selection: Selection,
    /// In the order first seen. A step's index is its block number in the reply.
    steps: Vec<TranscriptStep>,
    by_id: HashMap<String, usize>,
    /// The patch dialect's list, as indexes into `steps`.
    slots: Vec<usize>,
    held_bytes: usize,
    /// Part of the stream was lost, so only the stored steps can be trusted.
    damaged: bool,
    model: Option<String>,
    updates: Vec<Update>,
}

#[derive(Default)]
struct TranscriptStep {
    value: Value,
    public: PublicText,
    /// The pointer of the text that `public` ends with, while it can still grow.
    growing: Option<String>,
    bytes: usize,
}

impl Transcript {
    pub fn new(turn: &WebTurn) -> Self {
        Self {
            thread_id: turn.conversation.thread_id.clone(),
            trace_id: turn.trace_id.clone(),
            selection: turn.selection.clone(),
            steps: Vec::new(),
            by_id: HashMap::new(),
            slots: Vec::new(),
            held_bytes: 0,
            damaged: false,
            model: None,
            updates: Vec::new(),
        }
    }

    pub fn read_line(&mut self, line: &[u8]) -> Result<(), Failure> {
        let Ok(mut line @ Value::Object(_)) = serde_json::from_slice(line) else {
            self.damaged |= !line.trim_ascii().is_empty();
            return Ok(());
        };
        match line["type"].text() {
            "patch-start" | "patch-sync" => {
                let steps = take_list(&mut line, "/data/s");
                let mut slots = Vec::new();
                for step in steps {
                    slots.push(self.put(step)?);
                }
                self.slots = slots;
            }
            "patch" => {
                for operation in take_list(&mut line, "/v") {
                    self.patch(operation)?;
                }
            }
            "record-map" => self.read_records(&line["recordMap"])?,
            INFERENCE | QUOTA | "agent-tool-result" | "error" => {
                self.put(line)?;
            }
            _ => {}
        }
        Ok(())
    }

    /// The turn is about to be read back whole, which makes good whatever the stream lost.
    pub fn trust_stored_steps(&mut self) {
        self.damaged = false;
    }

    /// Adds a step, or replaces the one with its id.
    pub fn put(&mut self, mut value: Value) -> Result<usize, Failure> {
        let mut index = self.steps.len();
        if let Some(id) = value["id"].as_str() {
            index = *self.by_id.entry(id.to_owned()).or_insert(index);
        }
        if index == MAX_STEPS {
            return Err(Failure::TooLarge { limit: "10,000 steps" });
        } else if index == self.steps.len() {
            self.steps.push(TranscriptStep::default());
        }
        if value["type"] != INFERENCE
            && let Some(fields) = value.as_object_mut()
        {
            fields.retain(|name, _| KEPT_FIELDS.contains(&name.as_str()));
        }
        self.held_bytes -= self.steps[index].bytes;
        self.steps[index].bytes = 0;
        self.hold(index, weight(&value))?;
        let step = &mut self.steps[index];
        let fragment =
            step.growing.as_ref().and_then(|_| growth(&step.value, &value)).map(str::to_owned);
        step.value = value;
        match fragment {
            Some(fragment) => self.extend(index, &fragment),
            None => self.publish(index),
        }
        Ok(index)
    }

    /// The map holds earlier turns too, so a step must prove that it is ours.
    fn read_records(&mut self, records: &Value) -> Result<(), Failure> {
        let Some(messages) = records["thread_message"].as_object() else { return Ok(()) };
        let order = unwrap(&records["thread"][&self.thread_id])["messages"].items();
        let positions: HashMap<_, _> = order.iter().map(Value::text).zip(0..).collect();
        let mut ours = BTreeMap::new();
        for (id, entry) in messages {
            let record = unwrap(entry);
            let position = positions.get(id.as_str()).unwrap_or(&usize::MAX);
            if record["step"].is_object()
                && (self.by_id.contains_key(id) || record["step"]["traceId"] == *self.trace_id)
            {
                ours.insert((position, record["created_time"].as_u64(), id), &record["step"]);
            }
        }
        for step in ours.into_values() {
            self.put(step.clone())?;
        }
        Ok(())
    }

    fn patch(&mut self, mut operation: Value) -> Result<(), Failure> {
        let value = operation.get_mut("v").map(Value::take).unwrap_or_default();
        let kind = operation["o"].text();
        let Some(path) = operation["p"].text().strip_prefix("/s/") else { return Ok(()) };
        let (slot, pointer) = path.split_at(path.find('/').unwrap_or(path.len()));
        if pointer.is_empty() {
            let index = self.put(value)?;
            if self.slots.len() == MAX_STEPS {
                self.damaged = true;
                return Ok(());
            }
            let applied = patch::apply_to_list(&mut self.slots, kind, slot, index);
            self.damaged |= applied.is_none();
            return Ok(());
        }
        let Some(&index) = slot.parse().ok().and_then(|slot: usize| self.slots.get(slot)) else {
            self.damaged = true;
            return Ok(());
        };
        let is_inference = self.steps[index].value["type"] == INFERENCE;
        if !is_inference && !KEPT_FIELDS.contains(&pointer.split('/').nth(1).unwrap_or_default()) {
            return Ok(());
        }
        self.hold(index, weight(&value) + if kind == "x" { 0 } else { pointer.len() })?;
        let step = &mut self.steps[index];
        let fragment = (kind == "x" && step.growing.as_deref() == Some(pointer))
            .then(|| value.text().to_owned());
        if patch::apply(&mut step.value, kind, pointer, value).is_none() {
            self.damaged |= is_inference;
        } else if let Some(fragment) = fragment {
            self.extend(index, &fragment);
        } else if !is_in_hidden_entry(&step.value, pointer) {
            self.publish(index);
        }
        Ok(())
    }

    fn hold(&mut self, index: usize, bytes: usize) -> Result<(), Failure> {
        self.steps[index].bytes += bytes;
        self.held_bytes += bytes;
        if self.held_bytes > MAX_REPLY_BYTES { Err(REPLY_TOO_LARGE) } else { Ok(()) }
    }

    /// The usual change. Going over the whole text for each would take time quadratic in the reply.
    fn extend(&mut self, index: usize, fragment: &str) {
        let public = &mut self.steps[index].public;
        let keep = public.as_str().len();
        public.push(fragment);
        let append = public.as_str()[keep..].to_owned();
        if !append.is_empty() {
            self.updates.push(Update::Text(TextEdit { block: index, keep, append }));
        }
    }

    /// Reports how a step's text and model differ from what was last reported.
    fn publish(&mut self, index: usize) {
        let step = &mut self.steps[index];
        if step.value["type"] != INFERENCE {
            return;
        }
        let entries = step.value["value"].items();
        let finished = !step.value["finishedAt"].is_null();
        let texts = entries
            .iter()
            .filter(|entry| entry["type"] == "text")
            .map(|entry| entry["content"].text());
        let public = PublicText::of(texts, finished);
        if let Some(edit) = TextEdit::between(index, step.public.as_str(), public.as_str()) {
            self.updates.push(Update::Text(edit));
        }
        step.public = public;
        let last_text = entries.iter().rposition(|entry| entry["type"] == "text");
        step.growing =
            last_text.filter(|_| !finished).map(|entry| format!("/value/{entry}/content"));
        let ran = step.value["model"]
            .as_str()
            .or_else(|| entries.iter().find_map(|entry| entry["notionModelName"].as_str()));
        if let Some(ran) = ran.filter(|&ran| self.model.as_deref() != Some(ran)) {
            let Selection { model, final_name, .. } = &self.selection;
            let instead_of =
                model.clone().filter(|asked| asked != ran && final_name.as_deref() != Some(ran));
            self.updates.push(Update::Model { ran: ran.into(), instead_of });
            self.model = Some(ran.into());
        }
    }

    pub fn take_updates(&mut self) -> Vec<Update> {
        std::mem::take(&mut self.updates)
    }

    /// Counters are assignments, so they are added up only here, once for each model call.
    pub fn usage_updates(&self) -> Vec<Update> {
        let sum = |left: Option<u64>, right: Option<u64>| {
            left.into_iter().chain(right).reduce(u64::saturating_add)
        };
        let total = self.inferences().filter_map(counters).reduce(|total, call| Counters {
            input: total.input.saturating_add(call.input),
            output: total.output.saturating_add(call.output),
            cache_read: sum(total.cache_read, call.cache_read),
            cache_write: sum(total.cache_write, call.cache_write),
        });
        let last = self.inferences().next_back().unwrap_or(&Value::Null);
        let limit = ["maxInputTokens", "maxContextTokens"]
            .iter()
            .find_map(|name| last[name].as_u64().filter(|&limit| limit > 0));
        [Update::Usage(Usage { last: counters(last), total })]
            .into_iter()
            .chain(limit.map(Update::ContextLimit))
            .collect()
    }

    pub fn outcome(&self) -> Conclusion {
        let find = |test: fn(&Value) -> bool| {
            self.steps.iter().map(|step| &step.value).find(|step| test(step))
        };
        let is_final = |step: &Value| {
            !step["finishedAt"].is_null()
                && !step["value"].items().iter().any(|entry| entry["type"] == "tool_use")
        };
        if let Some(step) = find(|step| step["type"] == QUOTA || step["subType"] == QUOTA) {
            let limit = &step["featureAvailability"]["limit"];
            Conclusion::Quota { used: limit["current"].as_u64().zip(limit["total"].as_u64()) }
        } else if let Some(step) = find(|step| step["type"] == "error") {
            Conclusion::Error {
                kind: step["subType"].text().into(),
                message: step["message"].text().into(),
            }
        } else if find(|step| step["state"] == "confirmation:requested").is_some() {
            Conclusion::NeedsConfirmation
        } else if !self.damaged && self.inferences().next_back().is_some_and(is_final) {
            Conclusion::Completed
        } else {
            Conclusion::Incomplete
        }
    }

    pub fn is_at_step_limit(&self) -> bool {
        self.inferences().count() >= STEP_LIMIT
    }

    fn inferences(&self) -> impl DoubleEndedIterator<Item = &Value> {
        self.steps.iter().map(|step| &step.value).filter(|step| step["type"] == INFERENCE)
    }
}

#[cfg(test)]
mod tests;
