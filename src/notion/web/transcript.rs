//! One turn's steps, built from stream lines or stored records, and what the user may see of them.

use std::collections::{BTreeMap, HashMap};

use serde_json::Value;

use super::api::unwrap;
use super::patch;
use super::turn::Turn;
use crate::chat::{Counters, Ending, Failure, TextEdit, Update, Usage};
use crate::notion::Lenient;
use crate::notion::catalog::Selection;
use crate::notion::http::{Http, MAX_REPLY_BYTES, REPLY_TOO_LARGE};
use crate::notion::public_text::PublicText;

const MAX_STEPS: usize = 10_000;
/// Notion stops a turn after this many model calls.
const STEP_LIMIT: usize = 100;
const INFERENCE: &str = "agent-inference";
const QUOTA: &str = "premium-feature-unavailable";
/// All that is kept of a step other than an inference. A tool's result can be large, and is never shown.
const KEPT_FIELDS: [&str; 6] = ["id", "type", "state", "subType", "message", "featureAvailability"];

pub struct Transcript {
    thread_id: String,
    trace_id: String,
    selection: Selection,
    /// In the order first seen. A step's index is its block number in the reply.
    steps: Vec<Step>,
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
struct Step {
    value: Value,
    public: PublicText,
    /// The pointer of the text that `public` ends with, while it can still grow.
    growing: Option<String>,
    bytes: usize,
}

#[derive(Debug, PartialEq)]
pub enum Outcome {
    Quota { used: Option<(u64, u64)> },
    Error { kind: String, message: String },
    NeedsConfirmation,
    Completed,
    Incomplete,
}

impl Transcript {
    pub fn new(turn: &Turn) -> Self {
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
                self.slots =
                    steps.into_iter().map(|step| self.put(step)).collect::<Result<_, _>>()?;
            }
            "patch" => take_list(&mut line, "/v")
                .into_iter()
                .try_for_each(|operation| self.patch(operation))?,
            "record-map" => self.read_records(&line["recordMap"])?,
            INFERENCE | QUOTA | "agent-tool-result" | "error" => drop(self.put(line)?),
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
            self.steps.push(Step::default());
        }
        if value["type"] != INFERENCE
            && let Some(fields) = value.as_object_mut()
        {
            fields.retain(|name, _| KEPT_FIELDS.contains(&name.as_str()));
        }
        self.held_bytes -= std::mem::take(&mut self.steps[index].bytes);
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
            let (record, position) =
                (unwrap(entry), positions.get(id.as_str()).unwrap_or(&usize::MAX));
            if record["step"].is_object()
                && (self.by_id.contains_key(id) || record["step"]["traceId"] == *self.trace_id)
            {
                ours.insert((position, record["created_time"].as_u64(), id), &record["step"]);
            }
        }
        ours.into_values().try_for_each(|step| self.put(step.clone()).map(drop))
    }

    fn patch(&mut self, mut operation: Value) -> Result<(), Failure> {
        let value = operation.get_mut("v").map(Value::take).unwrap_or_default();
        let (kind, Some(path)) = (operation["o"].text(), operation["p"].text().strip_prefix("/s/"))
        else {
            return Ok(());
        };
        let (slot, pointer) = path.split_at(path.find('/').unwrap_or(path.len()));
        if pointer.is_empty() {
            let index = self.put(value)?;
            self.damaged |= self.slots.len() == MAX_STEPS
                || patch::apply_to_list(&mut self.slots, kind, slot, index).is_none();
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
        self.updates.extend((!append.is_empty()).then_some(Update::Text(TextEdit {
            block: index,
            keep,
            append,
        })));
    }

    /// Reports how a step's text and model differ from what was last reported.
    fn publish(&mut self, index: usize) {
        let step = &mut self.steps[index];
        if step.value["type"] != INFERENCE {
            return;
        }
        let (entries, finished) =
            (step.value["value"].items(), !step.value["finishedAt"].is_null());
        let texts = entries
            .iter()
            .filter(|entry| entry["type"] == "text")
            .map(|entry| entry["content"].text());
        let public = PublicText::of(texts, finished);
        self.updates.extend(
            TextEdit::between(index, step.public.as_str(), public.as_str()).map(Update::Text),
        );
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

    pub fn outcome(&self) -> Outcome {
        let find = |test: fn(&Value) -> bool| {
            self.steps.iter().map(|step| &step.value).find(|step| test(step))
        };
        let is_final = |step: &Value| {
            !step["finishedAt"].is_null()
                && !step["value"].items().iter().any(|entry| entry["type"] == "tool_use")
        };
        if let Some(step) = find(|step| step["type"] == QUOTA || step["subType"] == QUOTA) {
            let limit = &step["featureAvailability"]["limit"];
            Outcome::Quota { used: limit["current"].as_u64().zip(limit["total"].as_u64()) }
        } else if let Some(step) = find(|step| step["type"] == "error") {
            Outcome::Error {
                kind: step["subType"].text().into(),
                message: step["message"].text().into(),
            }
        } else if find(|step| step["state"] == "confirmation:requested").is_some() {
            Outcome::NeedsConfirmation
        } else if !self.damaged && self.inferences().next_back().is_some_and(is_final) {
            Outcome::Completed
        } else {
            Outcome::Incomplete
        }
    }

    pub fn is_at_step_limit(&self) -> bool {
        self.inferences().count() >= STEP_LIMIT
    }

    fn inferences(&self) -> impl DoubleEndedIterator<Item = &Value> {
        self.steps.iter().map(|step| &step.value).filter(|step| step["type"] == INFERENCE)
    }
}

impl Outcome {
    /// The ending of a turn that is known to be over.
    pub fn ending(self, http: &Http) -> Ending {
        Ending::Failed(match self {
            Self::Completed => return Ending::Completed,
            Self::Quota { used } => Failure::Quota { used },
            Self::Error { kind, message } if kind == "trust-rule-denied" => {
                Failure::ClientRefused { detail: http.detail(&message) }
            }
            Self::Error { kind, message } => {
                Failure::Inference { detail: http.detail(&format!("{kind}: {message}")) }
            }
            Self::NeedsConfirmation => Failure::ConfirmationNeeded { about: None },
            Self::Incomplete => Failure::StoppedEarly,
        })
    }
}

fn counters(step: &Value) -> Option<Counters> {
    Some(Counters {
        input: step["inputTokens"].as_u64()?,
        output: step["outputTokens"].as_u64()?,
        cache_read: step["cachedTokensRead"].as_u64(),
        cache_write: step["cachedTokensCreated"].as_u64(),
    })
}

/// What a snapshot adds to the text that ended the last one, if nothing else that is shown has changed.
fn growth<'a>(old: &Value, new: &'a Value) -> Option<&'a str> {
    let ((old_last, old_rest), (new_last, new_rest)) =
        (old["value"].items().split_last()?, new["value"].items().split_last()?);
    let is_same = ["type", "finishedAt", "model"].iter().all(|field| old[field] == new[field])
        && ["type", "notionModelName"].iter().all(|field| old_last[field] == new_last[field])
        && old_rest == new_rest;
    new_last["content"]
        .text()
        .strip_prefix(old_last["content"].text())
        .filter(|_| is_same && new_last["type"] == "text")
}

/// Whether the pointer is inside thinking or a tool call, which also stream in many small operations.
fn is_in_hidden_entry(step: &Value, pointer: &str) -> bool {
    let entry = pointer
        .strip_prefix("/value/")
        .and_then(|rest| rest.split_once('/'))
        .filter(|(_, field)| *field != "type");
    entry
        .and_then(|(entry, _)| entry.parse::<usize>().ok())
        .is_some_and(|entry| step["value"][entry]["type"] != "text")
}

fn take_list(value: &mut Value, pointer: &str) -> Vec<Value> {
    value.pointer_mut(pointer).and_then(Value::as_array_mut).map(std::mem::take).unwrap_or_default()
}

/// Roughly the memory that a value takes.
fn weight(value: &Value) -> usize {
    match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(|item| size_of::<Value>() + weight(item)).sum(),
        Value::Object(fields) => {
            fields.iter().map(|(name, field)| size_of::<Value>() + name.len() + weight(field)).sum()
        }
        _ => 0,
    }
}

#[cfg(test)]
mod tests;
