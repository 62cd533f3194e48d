//! Reads the JSON of one step.

use serde_json::Value;

use crate::chat::Counters;
use crate::notion::Lenient;

pub fn counters(step: &Value) -> Option<Counters> {
    Some(Counters {
        input: step["inputTokens"].as_u64()?,
        output: step["outputTokens"].as_u64()?,
        cache_read: step["cachedTokensRead"].as_u64(),
        cache_write: step["cachedTokensCreated"].as_u64(),
    })
}

/// What a snapshot adds to the text that ended the last one, if nothing else that is shown has
/// changed.
pub fn growth<'a>(old: &Value, new: &'a Value) -> Option<&'a str> {
    let (old_last, old_rest) = old["value"].items().split_last()?;
    let (new_last, new_rest) = new["value"].items().split_last()?;
    let is_same = ["type", "finishedAt", "model"].iter().all(|field| old[field] == new[field])
        && ["type", "notionModelName"].iter().all(|field| old_last[field] == new_last[field])
        && old_rest == new_rest;
    new_last["content"]
        .text()
        .strip_prefix(old_last["content"].text())
        .filter(|_| is_same && new_last["type"] == "text")
}

/// Whether the pointer is inside thinking or a tool call, which also stream in many small
/// operations.
pub fn is_in_hidden_entry(step: &Value, pointer: &str) -> bool {
    let entry = pointer
        .strip_prefix("/value/")
        .and_then(|rest| rest.split_once('/'))
        .filter(|(_, field)| *field != "type");
    entry
        .and_then(|(entry, _)| entry.parse::<usize>().ok())
        .is_some_and(|entry| step["value"][entry]["type"] != "text")
}

pub fn take_list(value: &mut Value, pointer: &str) -> Vec<Value> {
    value.pointer_mut(pointer).and_then(Value::as_array_mut).map(std::mem::take).unwrap_or_default()
}

/// Roughly the memory that a value takes.
pub fn weight(value: &Value) -> usize {
    match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(|item| size_of::<Value>() + weight(item)).sum(),
        Value::Object(fields) => {
            fields.iter().map(|(name, field)| size_of::<Value>() + name.len() + weight(field)).sum()
        }
        _ => 0,
    }
}
