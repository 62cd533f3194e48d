//! `notioncode connect`. A configuration goes to stdout and the words about it to stderr, so that it can be piped.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use secrecy::ExposeSecret;
use serde_json::{Map, Value, json};
use url::Url;

use crate::auth::Bearer;
use crate::cli::terminal::say;
use crate::config::{SECRETS, Settings};
use crate::control::{Client, Request, Status};
use crate::thread::Mode;

const TOKEN_VARIABLE: &str = "OPENCODE_MCP_TOKEN";
/// Longer than any call is held. OpenCode's default is not.
const TIMEOUT_MS: u32 = 60_000;

/// Print the configuration or the steps that connect a client
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  notioncode connect claude ~/code/app\n  notioncode connect opencode --http\n  \
                        notioncode connect notion --show-token"
)]
pub struct Connect {
    /// The client
    #[arg(ignore_case = true)]
    client: Kind,
    /// The project that the client starts a server for, on stdio [default: the current directory]
    #[arg(conflicts_with_all = ["http", "oauth", "show_token"])]
    root: Option<PathBuf>,
    /// Connect to a running server over HTTP, with the token
    #[arg(long)]
    http: bool,
    /// Connect to a running server over HTTP, with OAuth
    #[arg(long, conflicts_with = "show_token")]
    oauth: bool,
    /// Print the token itself, instead of where to find it; implies --http
    #[arg(long)]
    show_token: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Kind {
    Opencode,
    Claude,
    Cursor,
    Vscode,
    Codex,
    Chatgpt,
    Notion,
}

/// How a client on the user's own machines reaches us.
enum Route {
    Stdio { program: String, arguments: [String; 2], variables: Map<String, Value> },
    Bearer { url: Url, token: Option<String> },
    Oauth { url: Url },
}

/// The server that is running, or else the one that these settings would start.
struct Server {
    local_url: Option<Url>,
    public_url: Option<Url>,
    /// `None` if it is not running.
    mode: Option<Mode>,
}

impl Connect {
    pub async fn run(self) -> Result<()> {
        let settings = crate::cli::settings()?;
        let is_hosted = matches!(self.client, Kind::Chatgpt | Kind::Notion);
        if !(is_hosted || self.http || self.oauth || self.show_token) {
            return self.client.print(&stdio(&settings, self.root)?);
        }
        ensure!(
            self.root.is_none(),
            "this client cannot start a server; give the project to `notioncode serve --http`"
        );
        let server = Server::find(&settings).await?;
        let oauth = self.oauth || self.client == Kind::Chatgpt;
        let token = Bearer::mcp(&settings)?.0.expose_secret().to_owned();
        let token = self.show_token.then_some(token);
        if server.mode.is_none() {
            let switch = if oauth { "OPENCODE_MCP_OAUTH=on " } else { "" };
            note(&format!(
                "No server is running. Start one with `{switch}notioncode serve DIR --http`."
            ))?;
        } else if oauth && !settings.oauth {
            note(
                "The server must run with OPENCODE_MCP_OAUTH=on, or with `oauth = true` in config.toml.",
            )?;
        }
        if server.mode == Some(Mode::Shared) {
            note(
                "This is the shared daemon: run `notioncode attach` in a project, and paste its lines into the chat.",
            )?;
        }
        if is_hosted {
            let url = server.public_url.context(
                "this client needs a public URL; start a tunnel (docs/remote.md), and set OPENCODE_NOTION_MCP_URL to it",
            )?;
            return Ok(say(if oauth {
                oauth_steps(self.client, &url)
            } else {
                notion_steps(&url, token, &settings)
            })?);
        }
        let url = server
            .public_url
            .or(server.local_url)
            .context("the port is not known yet; start the server first")?;
        if oauth {
            self.client.print(&Route::Oauth { url })?;
            return note(
                "When the client opens a page in your browser, run the command that the page shows.",
            );
        }
        self.client.print(&Route::Bearer { url, token })?;
        note(&match (self.show_token, &settings.token) {
            (true, _) => "This holds the token, so keep it out of version control.".to_owned(),
            (false, Some(_)) => format!(
                "Start the client with your token in {TOKEN_VARIABLE}, or use --show-token."
            ),
            (false, None) => {
                let file = settings.paths.state.join("mcp-token");
                let file = shlex::try_quote(&file.to_string_lossy())?.into_owned();
                format!(
                    "Use --show-token, or start the client after:\n  export {TOKEN_VARIABLE}=\"$(cat {file})\""
                )
            }
        })
    }
}

fn note(text: &str) -> Result<()> {
    Ok(writeln!(io::stderr(), "{text}")?)
}

/// Paths are absolute, because a client starts its servers with a `PATH` and a directory of its own.
fn stdio(settings: &Settings, root: Option<PathBuf>) -> Result<Route> {
    let text = |value: std::ffi::OsString| {
        value.into_string().map_err(|value| {
            anyhow::anyhow!("{} is not UTF-8, which a client needs", value.display())
        })
    };
    let root = settings
        .check_root(&root.or(settings.root.clone()).map_or_else(std::env::current_dir, Ok)?)?;
    let given = settings.for_daemon().filter(|(name, _)| !SECRETS.contains(name));
    let variables = given.map(|(name, value)| Ok((name.to_owned(), text(value.clone())?.into())));
    Ok(Route::Stdio {
        program: text(std::env::current_exe()?.into())?,
        arguments: ["serve".to_owned(), text(root.into())?],
        variables: variables.collect::<Result<_>>()?,
    })
}

impl Server {
    async fn find(settings: &Settings) -> Result<Self> {
        let mut running = Client::all(&settings.paths.state)?;
        running.retain(|client| client.address.mcp_url.is_some());
        let is_elsewhere = |client: &&Client| {
            client.address.mcp_url.as_ref().and_then(Url::port) != Some(settings.port)
        };
        if let Some(client) =
            running.iter().min_by_key(|client| (is_elsewhere(client), client.address.pid))
        {
            let Status { address, identity, .. } =
                client.call(&Request::Status { memory: false }).await?;
            return Ok(Self {
                local_url: address.mcp_url,
                public_url: identity.public_url,
                mode: Some(address.mode),
            });
        }
        let host = if settings.host.is_unspecified() {
            std::net::Ipv4Addr::LOCALHOST.into()
        } else {
            settings.host
        };
        let url =
            format!("http://{}/mcp", std::net::SocketAddr::new(host, settings.port)).parse()?;
        Ok(Self {
            local_url: (settings.port != 0).then_some(url),
            public_url: settings.public_url.clone(),
            mode: None,
        })
    }
}

impl Kind {
    fn print(self, route: &Route) -> Result<()> {
        let (file, section) = match self {
            Self::Opencode => ("opencode.json, in the project or in ~/.config/opencode", "mcp"),
            Self::Cursor => (".cursor/mcp.json, in the project or in your home", "mcpServers"),
            Self::Vscode => (".vscode/mcp.json in the project", "servers"),
            Self::Codex => ("~/.codex/config.toml", "mcp_servers"),
            _ => (".mcp.json in the project, for Claude Code", "mcpServers"),
        };
        note(&format!("Add this to {file}:"))?;
        let mut entry = self.entry(route);
        entry
            .as_object_mut()
            .into_iter()
            .for_each(|entry| entry.retain(|_, value| *value != json!({})));
        let config = json!({section: {"notioncode": entry}});
        Ok(say(if self == Self::Codex {
            toml::to_string(&config)?
        } else {
            format!("{config:#}")
        }
        .trim_end())?)
    }

    fn entry(self, route: &Route) -> Value {
        match (self, route) {
            (Self::Opencode, Route::Stdio { program, arguments: [serve, root], variables }) => {
                json!({"type": "local", "command": [program, serve, root], "environment": variables, "timeout": TIMEOUT_MS})
            }
            (Self::Codex, Route::Stdio { program, arguments, variables }) => {
                json!({"command": program, "args": arguments, "env": variables})
            }
            (_, Route::Stdio { program, arguments, variables }) => {
                json!({"type": "stdio", "command": program, "args": arguments, "env": variables})
            }
            (Self::Codex, Route::Bearer { url, token: None }) => {
                json!({"url": url, "bearer_token_env_var": TOKEN_VARIABLE})
            }
            (_, Route::Bearer { url, token }) => {
                let token = token.clone().unwrap_or_else(|| match self {
                    Self::Opencode => format!("{{env:{TOKEN_VARIABLE}}}"),
                    Self::Claude => format!("${{{TOKEN_VARIABLE}}}"),
                    _ => format!("${{env:{TOKEN_VARIABLE}}}"),
                });
                let mut entry = self.entry(&Route::Oauth { url: url.clone() });
                let headers = if self == Self::Codex { "http_headers" } else { "headers" };
                entry[headers] = json!({"Authorization": format!("Bearer {token}")});
                if self == Self::Opencode {
                    entry["oauth"] = false.into();
                }
                entry
            }
            (Self::Opencode, Route::Oauth { url }) => {
                json!({"type": "remote", "url": url, "timeout": TIMEOUT_MS})
            }
            (Self::Codex | Self::Cursor, Route::Oauth { url }) => json!({"url": url}),
            (_, Route::Oauth { url }) => json!({"type": "http", "url": url}),
        }
    }
}

fn oauth_steps(client: Kind, url: &Url) -> String {
    let first = match client {
        Kind::Notion => NOTION_FIRST_STEP,
        _ => "In ChatGPT's settings, under Apps, turn on developer mode and create an app:",
    };
    format!(
        "1. {first}\n     Name: notioncode\n     URL: {url}\n     Authentication: OAuth, with no client id or secret\n\
         2. A page opens. Run the `notioncode approve` command that it shows, on this machine.\n\
         3. Turn notioncode on in a chat."
    )
}

const NOTION_FIRST_STEP: &str =
    "In Notion AI's settings, or a Custom Agent's Tools & Access, add a custom MCP server:";

fn notion_steps(url: &Url, token: Option<String>, settings: &Settings) -> String {
    let token = token.unwrap_or_else(|| match settings.token {
        Some(_) => format!("your {TOKEN_VARIABLE} (--show-token prints it)"),
        None => format!(
            "in {} (--show-token prints it)",
            settings.paths.state.join("mcp-token").display()
        ),
    });
    format!(
        "1. {NOTION_FIRST_STEP}\n     Name: notioncode\n     URL: {url}\n     Bearer token: {token}\n\
         2. Choose which of its tools may run without asking.\n\
         This needs a Business or Enterprise plan on which an admin allows custom MCP servers.\n\
         To chat from OpenCode instead, run `notioncode login` and `notioncode plugin install`."
    )
}
