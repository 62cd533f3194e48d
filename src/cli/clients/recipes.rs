//! What each client must be told: its configuration, or the steps in its settings.

use std::io::{self, Write};

use anyhow::Result;
use serde_json::{Map, Value, json};
use url::Url;

use crate::cli::terminal::say;
use crate::notion;

pub const TOKEN_VARIABLE: &str = "OPENCODE_MCP_TOKEN";
const TOKEN_INPUT: &str = "notioncode-token";

/// Longer than any call is held. OpenCode's default is not.
const TIMEOUT_MS: u32 = 60_000;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum ClientKind {
    Opencode,
    Claude,
    Cursor,
    Vscode,
    Codex,
    Gemini,
    Chatgpt,
    Notion,
}

/// How a client on the user's own machines reaches us.
pub enum ClientRoute {
    Stdio { program: String, arguments: Vec<String>, variables: Map<String, Value> },
    Bearer { url: Url, token: Option<String> },
    Oauth { url: Url },
}

impl ClientKind {
    /// The configuration goes to stdout, and the words about it to stderr.
    pub fn print(self, route: &ClientRoute) -> Result<()> {
        let (file, _) = self.file_and_section();
        note(&format!("Add this to {file}:"))?;
        say(self.configuration(route)?)?;
        if let ClientRoute::Stdio { program, arguments, .. } = route
            && let Some(path) = [program].into_iter().chain(arguments).find(|it| self.expands(it))
        {
            note(&format!(
                "This client may take part of {path} for a variable. If so, rename that folder."
            ))?;
        }
        Ok(())
    }

    fn file_and_section(self) -> (&'static str, &'static str) {
        match self {
            Self::Opencode => ("opencode.json, in the project or in ~/.config/opencode", "mcp"),
            Self::Cursor => (".cursor/mcp.json, in the project or in your home", "mcpServers"),
            Self::Vscode => (
                ".vscode/mcp.json in the project, or under MCP: Open User Configuration",
                "servers",
            ),
            Self::Codex => ("~/.codex/config.toml", "mcp_servers"),
            Self::Gemini => {
                (".gemini/settings.json, in your home or in a project that it trusts", "mcpServers")
            }
            _ => (".mcp.json in the project, for Claude Code", "mcpServers"),
        }
    }

    fn expands(self, text: &str) -> bool {
        match self {
            Self::Codex => false,
            Self::Gemini => text.contains('$'),
            Self::Opencode => text.contains("{env:") || text.contains("{file:"),
            _ => text.contains("${"),
        }
    }

    fn configuration(self, route: &ClientRoute) -> Result<String> {
        let mut entry = self.entry(route);
        if let Some(fields) = entry.as_object_mut() {
            fields.retain(|_, value| *value != json!({}));
        }
        let (_, section) = self.file_and_section();
        let mut config = json!({section: {"notioncode": entry}});
        // VS Code may not expand a variable in a header, but asks for an input and keeps it.
        if self == Self::Vscode && matches!(route, ClientRoute::Bearer { token: None, .. }) {
            config["inputs"] = json!([{
                "type": "promptString", "id": TOKEN_INPUT, "description": "notioncode's token",
                "password": true,
            }]);
        }
        Ok(match self {
            Self::Codex => toml::to_string(&config)?.trim_end().to_owned(),
            _ => format!("{config:#}"),
        })
    }

    fn entry(self, route: &ClientRoute) -> Value {
        match (self, route) {
            (Self::Opencode, ClientRoute::Stdio { program, arguments, variables }) => {
                let command: Vec<_> = [program].into_iter().chain(arguments).collect();
                json!({
                    "type": "local", "command": command, "environment": variables,
                    "timeout": TIMEOUT_MS,
                })
            }
            (Self::Codex | Self::Gemini, ClientRoute::Stdio { program, arguments, variables }) => {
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
                    Self::Claude | Self::Gemini => format!("${{{TOKEN_VARIABLE}}}"),
                    Self::Vscode => format!("${{input:{TOKEN_INPUT}}}"),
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
    let (first, last) = match client {
        ClientKind::Notion => (NOTION_FIRST_STEP, "Turn notioncode on in a chat."),
        _ => (CHATGPT_FIRST_STEP, CHATGPT_LAST_STEP),
    };
    let first = first.replace('\n', "\n   ");
    format!(
        "1. {first}\n     Name: notioncode\n     URL: {url}\n     Authentication: OAuth, with no \
         client id or secret\n2. A page opens. Run the `notioncode approve` command that it \
         shows, on this machine.\n3. {last}"
    )
}

const CHATGPT_FIRST_STEP: &str = "At chatgpt.com/plugins, select + and add a custom MCP server.\n\
    If that is not offered, turn on developer mode under Settings, Security and login.";
const CHATGPT_LAST_STEP: &str = "Turn notioncode on in a chat.\nChatGPT keeps the list of tools: \
    refresh it there after you upgrade notioncode.";
const NOTION_FIRST_STEP: &str =
    "In Notion AI's settings, or a Custom Agent's Tools & Access, add a custom MCP server.";

pub fn notion_steps(url: &Url, token: Option<&str>) -> String {
    let steps = notion::manual_steps(url, token.unwrap_or(notion::SHOW_TOKEN));
    format!("{steps}\nTo chat from OpenCode too, run `notioncode login`.")
}

/// For every client at once, since `share` does not know which one the user has.
pub fn share_steps(name: &str, is_local: bool, has_terminal: bool) -> String {
    let places = if is_local {
        "`notioncode connect CLIENT --oauth` prints what a client on this machine needs.".to_owned()
    } else {
        let chatgpt = CHATGPT_FIRST_STEP.replace('\n', "\n              ");
        format!(
            "ChatGPT: {chatgpt}\n     \
             Claude:  In Settings, Connectors, select Add custom connector.\n     \
             Notion:  {NOTION_FIRST_STEP}\n     \
             Others:  `notioncode connect CLIENT --oauth`"
        )
    };
    let answer = if has_terminal { "Type it here" } else { "Run `notioncode approve CODE`" };
    format!(
        "\n1. Give your client that URL, with OAuth and no client id or secret.\n     {places}\n2. \
         A page shows a code. {answer}, or enter it in the console.\n3. Say in a chat: Open \
         {name} with notioncode.\n"
    )
}

pub fn note(text: &str) -> Result<()> {
    Ok(writeln!(io::stderr(), "{text}")?)
}
