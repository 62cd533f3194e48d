//! A job as the UI shows it.

use secrecy::{ExposeSecret, SecretString};
use serde_json::{Map, Value};

/// The host stores every card and redraws it often, so it gets only as much as a person would read
/// there.
const MAX_TEXT_BYTES: usize = 32 << 10;
const MAX_VALUE_BYTES: usize = 256 << 10;
/// What each list item and field costs, so that many small values are bounded like one large one.
const ITEM_BYTES: usize = 16;

#[derive(Clone, Debug)]
pub struct Card {
    pub job_id: String,
    /// The native tool's name and its own input, which select and fill the stock card.
    pub tool: String,
    pub input: Value,
    pub state: CardState,
}

#[derive(Clone, Debug)]
pub enum CardState {
    /// `metadata` is the tool's progress, such as a command's `output` so far.
    Running { metadata: Option<Value> },
    /// `prompt` is the input of the plugin's tool, if the host can ask. `notice` goes above it.
    AwaitingPermission { id: String, prompt: Option<Value>, notice: Option<String> },
    /// The host runs the tool itself, and draws the card.
    ForHost,
    /// `result` is the job's: `{title, output, metadata}`.
    Completed { result: Value },
    /// Failed or cancelled.
    Failed { message: String },
}

/// A copy without the secrets, and of bounded size. Every cut in a text is marked.
pub fn for_display(value: &Value, secrets: &[SecretString]) -> Value {
    let mut budget = MAX_VALUE_BYTES;
    copy(value, secrets, &mut budget)
}

fn copy(value: &Value, secrets: &[SecretString], budget: &mut usize) -> Value {
    *budget = budget.saturating_sub(ITEM_BYTES);
    match value {
        Value::String(text) => {
            // Secrets go first: a cut through one would leave a piece that no longer matches.
            let mut text = secrets.iter().fold(text.clone(), |text, secret| {
                text.replace(secret.expose_secret(), "[secret]")
            });
            let length = text.len();
            let kept = text.floor_char_boundary(MAX_TEXT_BYTES.min(*budget));
            *budget -= kept;
            if kept < length {
                text.truncate(kept);
                text += &format!("\n[{} more bytes are not shown]", length - kept);
            }
            text.into()
        }
        Value::Array(items) => {
            let mut kept = Vec::new();
            for item in items {
                if *budget == 0 {
                    break;
                }
                kept.push(copy(item, secrets, budget));
            }
            kept.into()
        }
        Value::Object(fields) => {
            let mut kept = Map::new();
            for (name, field) in fields {
                let Some(rest) = budget.checked_sub(name.len().max(1)) else { break };
                *budget = rest;
                kept.insert(name.clone(), copy(field, secrets, budget));
            }
            kept.into()
        }
        scalar => scalar.clone(),
    }
}
