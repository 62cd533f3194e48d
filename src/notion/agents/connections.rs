//! What the agent's own record says of our MCP server. This API cannot add or change one.

use serde_json::Value;
use url::Url;

use crate::chat::McpConnection;
use crate::notion::http::Http;
use crate::notion::{Lenient, connection};
use crate::tools::{Control, Kind, TOOLS};

/// A server does not always list these, and a turn can do without them.
const OPTIONAL_TOOLS: [Kind; 3] = [Kind::Language, Kind::Host, Kind::Control(Control::Reply)];

/// The entry for this URL. Notion shows only its host, and may hide even that.
pub fn find<'a>(agent: &'a Value, url: &Url) -> Option<&'a Value> {
    let is_ours = |entry: &&Value| match entry["account"]["server_host"].as_str() {
        Some(host) => Some(host) == url.host_str() || host == url.authority(),
        None => entry["name"] == *connection::name(url),
    };
    let entries = agent["connections"].items().iter();
    entries.filter(|entry| entry["type"] == "custom_mcp_server").find(is_ours)
}

/// Whether a turn can use the connection, and if not, what the user must do.
pub fn judge(agent: &Value, url: &Url, http: &Http) -> McpConnection {
    let Some(entry) = find(agent, url) else {
        let steps = connection::manual_steps(url, connection::SHOW_TOKEN);
        let instructions =
            format!("Notion has no connection to {url}, and its API cannot add one.\n{steps}");
        return McpConnection::Manual { name: connection::name(url), instructions };
    };
    let name = entry["name"].as_str().map_or_else(|| connection::name(url), str::to_owned);
    let mut faults = Vec::new();
    for kind in ["read", "write"] {
        if entry["run_tools_automatically"][kind] == false {
            faults.push(format!("asks for a confirmation of each {kind}"));
        }
    }
    // Without a list, all are on.
    if let Some(enabled) = entry["enabled_tools"].as_array() {
        let is_on = |name: &str| enabled.iter().any(|tool| tool["name"] == name);
        let needed = TOOLS.iter().filter(|tool| !OPTIONAL_TOOLS.contains(&tool.kind));
        let off: Vec<_> = needed.map(|tool| tool.name).filter(|name| !is_on(name)).collect();
        if !off.is_empty() {
            faults.push(format!("has these tools off: {}", off.join(", ")));
        }
    }
    if faults.is_empty() {
        return McpConnection::Ready { name, fingerprint: String::new() };
    }
    let instructions = format!(
        "The connection `{}` {}. In Notion AI's settings, turn all its tools on, and let its read \
         and write tools run automatically.",
        http.detail(&name),
        faults.join(", and ")
    );
    McpConnection::Manual { name, instructions }
}
