//! What each client must be told: its configuration, or the steps in its settings.

use std::io::{self, Write};

use anyhow::Result;
use serde_json::{Map, Value, json};
use url::Url;

use crate::cli::terminal::say;
use crate::config::Settings;

pub const TOKEN_VARIABLE: &str = "OPENCODE_MCP_TOKEN";

/// Longer than any call is held. OpenCode's default is not.
const TIMEOUT_MS: u32 = 60_000;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum ClientKind {
    Opencode,
    Claude,
    Cursor,
    Vscode,
    Codex,
    Chatgpt,
    Notion,
}

/// How a client on the user's own machines reaches us.
pub enum ClientRoute {
    Stdio { program: String, arguments: [String; 2], variables: Map<String, Value> },
    Bearer { url: Url, token: Option<String> },
    Oauth { url: Url },
}

impl ClientKind {
    pub fn print(self, route: &ClientRoute) -> Result<()> {
        let (file, section) = match self {
            Self::Opencode => ("opencode.json, in the project or in ~/.config/opencode", "mcp"),
            Self::Cursor => (".cursor/mcp.json, in the project or in your home", "mcpServers"),
            Self::Vscode => (".vscode/mcp.json in the project", "servers"),
            Self::Codex => ("~/.codex/config.toml", "mcp_servers"),
            _ => (".mcp.json in the project, for Claude Code", "mcpServers"),
        };
        note(&format!("Add this to {file}:"))?;
        let mut entry = self.entry(route);
        if let Some(fields) = entry.as_object_mut() {
            fields.retain(|_, value| *value != json!({}));
        }
        let config = json!({section: {"notioncode": entry}});
        let text =
            if self == Self::Codex { toml::to_string(&config)? } else { format!("{config:#}") };
        Ok(say(text.trim_end())?)
    }

    fn entry(self, route: &ClientRoute) -> Value {
        match (self, route) {
            (
                Self::Opencode,
                ClientRoute::Stdio { program, arguments: [serve, root], variables },
            ) => {
                json!({
                    "type": "local", "command": [program, serve, root], "environment": variables,
                    "timeout": TIMEOUT_MS,
                })
            }
            (Self::Codex, ClientRoute::Stdio { program, arguments, variables }) => {
                json!({"command": program, "args": arguments, "env": variables})
            }
            (_, ClientRoute::Stdio { program, arguments, variables }) => {
                json!({"type": "stdio", "command": program, "args": arguments, "env": variables})
            }
            (Self::Codex, ClientRoute::Bearer { url, token: None }) => {
                json!({"url": url, "bearer_token_env_var": TOKEN_VARIABLE})
            }
            (_, ClientRoute::Bearer { url, token }) => {
                let token = token.clone().unwrap_or_else(|| match self {
                    Self::Opencode => format!("{{env:{TOKEN_VARIABLE}}}"),
                    Self::Claude => format!("${{{TOKEN_VARIABLE}}}"),
                    _ => format!("${{env:{TOKEN_VARIABLE}}}"),
                });
                let mut entry = self.entry(&ClientRoute::Oauth { url: url.clone() });
                let headers = if self == Self::Codex { "http_headers" } else { "headers" };
                entry[headers] = json!({"Authorization": format!("Bearer {token}")});
                if self == Self::Opencode {
                    entry["oauth"] = false.into();
                }
                entry
            }
            (Self::Opencode, ClientRoute::Oauth { url }) => {
                json!({"type": "remote", "url": url, "timeout": TIMEOUT_MS})
            }
            (Self::Codex | Self::Cursor, ClientRoute::Oauth { url }) => json!({"url": url}),
            (_, ClientRoute::Oauth { url }) => json!({"type": "http", "url": url}),
        }
    }
}

pub fn oauth_steps(client: ClientKind, url: &Url) -> String {
    let first = match client {
        ClientKind::Notion => NOTION_FIRST_STEP,
        _ => "In ChatGPT's settings, under Apps, turn on developer mode and create an app:",
    };
    format!(
        "1. {first}\n     Name: notioncode\n     URL: {url}\n     Authentication: OAuth, with no \
         client id or secret\n2. A page opens. Run the `notioncode approve` command that it \
         shows, on this machine.\n3. Turn notioncode on in a chat."
    )
}

const NOTION_FIRST_STEP: &str =
    "In Notion AI's settings, or a Custom Agent's Tools & Access, add a custom MCP server:";

pub fn notion_steps(url: &Url, token: Option<String>, settings: &Settings) -> String {
    let token = token.unwrap_or_else(|| match settings.token {
        Some(_) => format!("your {TOKEN_VARIABLE} (--show-token prints it)"),
        None => format!(
            "in {} (--show-token prints it)",
            settings.paths.state.join("mcp-token").display()
        ),
    });
    format!(
        "1. {NOTION_FIRST_STEP}\n     Name: notioncode\n     URL: {url}\n     Bearer token: \
         {token}\n2. Choose which of its tools may run without asking.\nThis needs a Business or \
         Enterprise plan on which an admin allows custom MCP servers.\nTo chat from OpenCode \
         instead, run `notioncode login` and `notioncode plugin install`."
    )
}

pub fn note(text: &str) -> Result<()> {
    Ok(writeln!(io::stderr(), "{text}")?)
}
