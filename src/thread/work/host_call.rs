//! Has OpenCode run one of its own tools, such as that of a user's MCP server.

use anyhow::{Context, Result, anyhow, bail};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tokio::sync::oneshot;

use super::context::{JobContext, stopped};
use super::conversation::converse;
use crate::thread::host::HostCall;
use crate::tools::{ToolResult, clip};

/// The worker's handler that applies the user's own rules, and runs nothing.
const JUDGE: &str = "judgeHostCall";

#[derive(Deserialize)]
struct Call {
    tool: String,
    parameters: Option<Map<String, Value>>,
}

/// The host applies its rules and hooks to the call. A project may have loosened those, so the
/// user's own are applied first.
pub async fn call_host(context: &mut JobContext, input: Map<String, Value>) -> Result<ToolResult> {
    let Call { tool, parameters } = serde_json::from_value(input.into())?;
    let host = context.host.clone().context("This works only in a chat that OpenCode drives.")?;
    let Some(known) = host.tools.iter().find(|known| known.name == tool) else {
        let names: Vec<_> = host.tools.iter().map(|known| known.name.as_str()).collect();
        bail!("OpenCode offers this agent no tool {:?}. It offers {names:?}.", clip(&tool, 80));
    };
    let Some(mut input) = parameters else {
        let output = format!(
            "Nothing was run. Call again with `parameters` that fit this schema: {}\n\n{}",
            known.input_schema, known.description
        );
        return Ok(ToolResult::new(tool, output, json!({})));
    };
    context.obey_policy().await?;
    let subagent = input.get("subagent_type").and_then(Value::as_str).filter(|_| tool == "task");
    if let Some(name) = host.unbound_subagents.iter().find(|name| Some(name.as_str()) == subagent) {
        bail!(
            "The subagent `{name}` was not started. It runs on another provider, where the \
             user's own rules cannot be enforced, and this project's OpenCode configuration \
             loosens them. Tell the user, and use another subagent or work alone."
        );
    }
    let subject = serde_json::from_value(json!({"tool": tool, "parameters": input}))?;
    if let Some(error) = converse(context, JUDGE, subject).await?.0.error {
        bail!(error);
    }
    if let Some(Value::String(prompt)) = input.get_mut("prompt").filter(|_| tool == "task") {
        *prompt = without_mentions(prompt);
    }
    // A subagent's own jobs need the place.
    context.permits.yield_server();
    let (outcome, answered) = oneshot::channel();
    let call = HostCall { job_id: context.job.id.clone(), tool, input, outcome };
    context.unless_stopped(host.calls.send(call)).await?.map_err(|_| stopped())?;
    let outcome = context.unless_stopped(answered).await?.map_err(|_| stopped())?;
    outcome.map_err(|error| anyhow!(error))
}

/// The host would attach the file that `@name` names to a subagent's prompt, under no rule and from
/// anywhere. It leaves a name in backticks alone.
fn without_mentions(prompt: &str) -> String {
    let mut text = String::with_capacity(prompt.len());
    let mut is_quoting = false;
    for letter in prompt.chars() {
        let is_inert = text.ends_with(|last: char| last.is_ascii_alphanumeric() || last == '`');
        let opens = letter == '@' && !is_inert;
        if opens || (is_quoting && letter.is_whitespace()) {
            text.push('`');
            is_quoting = opens;
        }
        text.push(letter);
    }
    text + if is_quoting { "`" } else { "" }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn only_backticks_are_added_and_no_mention_is_left(prompt in "[@`a.,/é \n]{0,24}") {
            let text = without_mentions(&prompt);
            prop_assert_eq!(text.replace('`', ""), prompt.replace('`', ""));
            prop_assert!(text.match_indices('@').all(|(at, _)| text[..at].ends_with(['a', '`'])));
        }
    }
}
