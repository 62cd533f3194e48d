//! Has OpenCode run one of its own tools, such as that of a user's MCP server.

use anyhow::{Context, Result, anyhow, bail};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tokio::sync::oneshot;

use super::context::{JobContext, stopped};
use crate::thread::host::HostCall;
use crate::tools::{ToolResult, clip};

#[derive(Deserialize)]
struct Call {
    tool: String,
    parameters: Option<Map<String, Value>>,
}

/// The host applies its own rules and hooks to the call.
pub async fn call_host(context: &mut JobContext, input: Map<String, Value>) -> Result<ToolResult> {
    let Call { tool, parameters } = serde_json::from_value(input.into())?;
    let host = context.host.clone().context("This works only in a chat that OpenCode drives.")?;
    let Some(known) = host.tools.iter().find(|known| known.name == tool) else {
        let names: Vec<_> = host.tools.iter().map(|known| known.name.as_str()).collect();
        bail!("OpenCode offers this agent no tool {:?}. It offers {names:?}.", clip(&tool, 80));
    };
    let Some(input) = parameters else {
        let output = format!(
            "Nothing was run. Call again with `parameters` that fit this schema: {}\n\n{}",
            known.input_schema, known.description
        );
        return Ok(ToolResult::new(tool, output, json!({})));
    };
    context.obey_policy().await?;
    // A subagent's own jobs need the place.
    context.permits.yield_server();
    let (outcome, answered) = oneshot::channel();
    let call = HostCall { job_id: context.job.id.clone(), tool, input, outcome };
    context.unless_stopped(host.calls.send(call)).await?.map_err(|_| stopped())?;
    let outcome = context.unless_stopped(answered).await?.map_err(|_| stopped())?;
    outcome.map_err(|error| anyhow!(error))
}
