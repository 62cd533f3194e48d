//! Takes a tool's input out of its envelope, and a batch's calls out of its input.

use rmcp::model::JsonObject;
use serde_json::Value;

use super::tools::{Catalog, IDS};
use crate::engine::Engine;
use crate::refusal::Refusal;
use crate::scope::Scope;
use crate::tasks::blocking_if_large;
use crate::thread::{BatchCall, BatchOrder};
use crate::tools::input::{self, WRAPPER};
use crate::tools::{Control, Kind, MOST_BATCH_CALLS, TOOLS, Tool, budget, clip};

const REQUEST_ID_BYTES: usize = 200;
const NAME_BYTES: usize = 80;

/// What the calls of a batch are checked against.
pub struct BatchSetting<'a> {
    pub catalog: &'a Catalog,
    pub engine: &'a Engine,
    pub scope: &'a Scope,
    pub is_reader: bool,
}

/// Returns the tool's own input, without the envelope.
pub async fn take_in(
    shown: &rmcp::model::Tool,
    arguments: JsonObject,
) -> Result<JsonObject, Refusal> {
    let bytes = budget::rough_size(&arguments);
    let schema = shown.input_schema.clone();
    let taken = blocking_if_large(bytes, move || input::take_in(&schema, arguments)).await;
    let mut input = taken.map_err(|flaw| {
        Refusal::Invalid(format!("{} got invalid arguments, and did nothing. {flaw}", shown.name))
    })?;
    input.retain(|name, _| !IDS.contains(&name.as_str()));
    Ok(match input.shift_remove(WRAPPER) {
        Some(Value::Object(own)) => own,
        _ => input,
    })
}

impl BatchSetting<'_> {
    /// Checks every call, so that none runs if one has a flaw. `input` fits the batch's schema.
    pub async fn take_in(
        &self,
        tool: &'static Tool,
        mut input: JsonObject,
    ) -> Result<BatchOrder, Refusal> {
        let request_id = input.get("request_id").and_then(Value::as_str).map(str::to_owned);
        let request_id = request_id.filter(|id| !id.trim().is_empty());
        if request_id.as_ref().is_some_and(|id| id.len() > REQUEST_ID_BYTES) {
            return Err(flaw(format!("A request_id has at most {REQUEST_ID_BYTES} bytes.")));
        }
        let listed = match input.shift_remove("calls") {
            Some(Value::Array(listed)) if (1..=MOST_BATCH_CALLS).contains(&listed.len()) => listed,
            _ => return Err(flaw(format!("A batch has 1 to {MOST_BATCH_CALLS} calls."))),
        };
        let mut calls = Vec::new();
        for (number, call) in (1..).zip(listed) {
            let taken = self.take_call(tool.kind, call).await;
            calls.push(taken.map_err(|problem| flaw(format!("Call {number}: {problem}")))?);
        }
        Ok(BatchOrder { tool, calls, request_id })
    }

    async fn take_call(&self, batch: Kind, mut call: Value) -> Result<BatchCall, String> {
        let name = without_prefix(call["tool"].as_str().unwrap_or_default().trim());
        let Some(&(tool, ref shown)) = self.catalog.find(name, self.engine) else {
            return Err(format!("there is no tool {:?}.", clip(name, NAME_BYTES)));
        };
        let is_brief = tool.kind == Kind::Control(Control::ProjectOpen);
        if (matches!(tool.kind, Kind::Control(_)) && !is_brief) || tool.kind.is_batch() {
            return Err(format!("{name} cannot be in a batch. Call it by itself."));
        }
        if self.is_reader && !tool.kind.is_for_readers() {
            return Err(format!("{name} needs the scope tools:execute."));
        }
        if batch == Kind::BatchRead && !tool.hints.read_only {
            return Err(format!("{name} is not read-only. Use {}.", Kind::Batch.tool().name));
        }
        let own = match call[WRAPPER].take() {
            Value::Object(own) => own,
            _ => JsonObject::new(),
        };
        let taken = take_in(shown, self.in_envelope(shown, own)?).await;
        let input = taken.map_err(|refusal| refusal.to_string())?;
        if is_brief && !input.is_empty() {
            let name = tool.name;
            return Err(format!("in a batch, {name} takes no arguments. Call it by itself."));
        }
        Ok(BatchCall { tool, input })
    }

    /// The arguments as they would be in a call of its own. A model may have sent them so already.
    fn in_envelope(
        &self,
        shown: &rmcp::model::Tool,
        mut own: JsonObject,
    ) -> Result<JsonObject, String> {
        let Scope { env_id, thread_id, turn_id } = self.scope;
        let mut envelope = JsonObject::new();
        for (name, id) in IDS.into_iter().zip([env_id, thread_id, turn_id]) {
            if own.shift_remove(name).is_some_and(|given| given != **id) {
                return Err(format!("give {name} once, beside calls."));
            }
            if shown.input_schema["properties"].get(name).is_some() {
                envelope.insert(name.to_owned(), id.to_string().into());
            }
        }
        if own.contains_key(WRAPPER) {
            envelope.extend(own);
        } else {
            envelope.insert(WRAPPER.to_owned(), own.into());
        }
        Ok(envelope)
    }
}

fn flaw(problem: String) -> Refusal {
    Refusal::Invalid(format!("Nothing was run. {problem}"))
}

/// Clients show the model our tools under names such as `mcp__notioncode__read`.
fn without_prefix(name: &str) -> &str {
    let is_prefix = |prefix: &str| {
        let is_a_clients = prefix.starts_with("mcp") || prefix.contains("notioncode");
        is_a_clients && prefix.ends_with(['_', '.', ':', '/', '-'])
    };
    let ends_it = |own: &&str| name.strip_suffix(own).is_some_and(is_prefix);
    TOOLS.iter().map(|tool| tool.name).filter(ends_it).max_by_key(|own| own.len()).unwrap_or(name)
}
