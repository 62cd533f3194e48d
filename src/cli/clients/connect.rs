//! `notioncode connect`. A configuration goes to stdout and the words about it to stderr, so that
//! it can be piped.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use secrecy::ExposeSecret;
use serde_json::Map;
use url::Url;

use super::recipes::{ClientKind, ClientRoute, TOKEN_VARIABLE, note, notion_steps, oauth_steps};
use crate::auth::Bearer;
use crate::cli::notion_steps::by_hand;
use crate::cli::own_path::own_path;
use crate::cli::terminal::say;
use crate::config::{Policy, SECRETS, Settings};
use crate::control::{Client, ControlRequest, ServerStatus};
use crate::notion::{self, Account, Credential};
use crate::thread::Mode;

/// Print the configuration or the steps that connect a client
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  notioncode connect claude ~/code/app\n  notioncode connect \
        opencode --http\n  notioncode connect notion --show-token")]
pub struct Connect {
    /// The client
    #[arg(ignore_case = true)]
    client: ClientKind,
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

/// The server that is running, or else the one that these settings would start.
struct ServerUrls {
    local_url: Option<Url>,
    public_url: Option<Url>,
    oauth: bool,
    /// `None` if it is not running.
    mode: Option<Mode>,
}

impl Connect {
    pub async fn run(self) -> Result<()> {
        let settings = crate::cli::settings()?;
        let is_hosted = matches!(self.client, ClientKind::Chatgpt | ClientKind::Notion);
        if !(is_hosted || self.http || self.oauth || self.show_token) {
            return self.client.print(&stdio(&settings, self.root)?);
        }
        ensure!(
            self.root.is_none(),
            "this client cannot start a server; give the project to `notioncode serve --http \
             --policy auto`"
        );
        let server = ServerUrls::find(&settings).await?;
        let oauth = self.oauth || self.client == ClientKind::Chatgpt;
        if self.client == ClientKind::Notion
            && !oauth
            && let Ok(account) = Account::load(&settings.notion)
        {
            return self.print_for_chat(&settings, &account, server.public_url).await;
        }
        let token = Bearer::mcp(&settings)?.0.expose_secret().to_owned();
        let token = self.show_token.then_some(token);
        if server.mode.is_none() {
            let switch = if oauth { "OPENCODE_MCP_OAUTH=on " } else { "" };
            note(&format!(
                "No server is running. Start one with `{switch}notioncode serve DIR --http \
                 --policy auto`."
            ))?;
        } else if oauth && !server.oauth {
            note(
                "The server must run with OPENCODE_MCP_OAUTH=on, or with `oauth = true` in \
                 config.toml.",
            )?;
        }
        if server.mode == Some(Mode::Shared) {
            note(
                "This is the shared daemon: chats can open what you `notioncode share`. Or run \
                 `notioncode attach` in a project, and paste its lines into the chat.",
            )?;
        }
        if is_hosted {
            let url = server.public_url.context(
                "this client needs a public URL; run `notioncode share`, or start a tunnel \
                 (docs/remote.md) and set OPENCODE_NOTION_MCP_URL to it",
            )?;
            return Ok(say(if oauth {
                oauth_steps(self.client, &url)
            } else {
                let bound = Bearer::mcp(&settings)?.bound_to(&url, &settings.paths.state)?.0;
                notion_steps(&url, self.show_token.then_some(bound.expose_secret()))
            })?);
        }
        let url = server
            .public_url
            .or(server.local_url)
            .context("the port is not known yet; start the server first")?;
        if oauth {
            self.client.print(&ClientRoute::Oauth { url })?;
            return note(
                "When the client opens a page in your browser, run the command that the page \
                 shows.",
            );
        }
        self.client.print(&ClientRoute::Bearer { url, token })?;
        note(&match (self.show_token, &settings.token) {
            (true, _) => "This holds the token, so keep it out of version control.".to_owned(),
            (false, _) if self.client == ClientKind::Vscode => {
                "VS Code asks for the token once, and keeps it. --show-token prints it.".to_owned()
            }
            (false, Some(_)) => format!(
                "Start the client with your token in {TOKEN_VARIABLE}, or use --show-token."
            ),
            (false, None) => {
                let file = settings.paths.state.join("mcp-token");
                let file = shlex::try_quote(&file.to_string_lossy())?.into_owned();
                format!(
                    "Use --show-token, or start the client after:\n  export \
                     {TOKEN_VARIABLE}=\"$(cat {file})\""
                )
            }
        })
    }

    /// For a user who has run `login`. The plugin starts their server, and their tunnel.
    async fn print_for_chat(
        &self,
        settings: &Settings,
        account: &Account,
        public_url: Option<Url>,
    ) -> Result<()> {
        let url = public_url.context(
            "there is no public URL yet; send a message in OpenCode, which starts the tunnel, and \
             run this again",
        )?;
        let bound = Bearer::mcp(settings)?.bound_to(&url, &settings.paths.state)?.0;
        let token = if self.show_token { bound.expose_secret() } else { notion::SHOW_TOKEN };
        Ok(say(match account.credential {
            Credential::AccessToken(_) => by_hand(settings, &url, token).await,
            _ => format!(
                "There is nothing to add: a message in OpenCode makes this connection.\n{}",
                notion::connection_details(&url, token)
            ),
        })?)
    }
}

/// Paths are absolute, because a client starts its servers with a `PATH` and a directory of its
/// own.
fn stdio(settings: &Settings, root: Option<PathBuf>) -> Result<ClientRoute> {
    let text = |value: std::ffi::OsString| {
        value.into_string().map_err(|value| {
            anyhow::anyhow!("{} is not UTF-8, which a client needs", value.display())
        })
    };
    let root = match root.or(settings.root.clone()) {
        Some(root) => root,
        None => std::env::current_dir()?,
    };
    let root = settings.check_root(&root)?;
    let given = settings.for_daemon().filter(|(name, _)| !SECRETS.contains(name));
    let variables = given.map(|(name, value)| Ok((name.to_owned(), text(value.clone())?.into())));
    let variables: Map<_, _> = variables.collect::<Result<_>>()?;
    let mut arguments = vec!["serve".to_owned(), text(root.into())?];
    // The flag would override a policy that the user has just chosen.
    if !variables.contains_key(Policy::VARIABLE) {
        arguments.extend(["--policy", "auto"].map(str::to_owned));
    }
    let program = text(own_path()?.into())?;
    Ok(ClientRoute::Stdio { program, arguments, variables })
}

impl ServerUrls {
    async fn find(settings: &Settings) -> Result<Self> {
        let mut running = Client::all(&settings.paths.state)?;
        running.retain(|client| client.address.mcp_url.is_some());
        let is_elsewhere = |client: &&Client| {
            client.address.mcp_url.as_ref().and_then(Url::port) != Some(settings.port)
        };
        if let Some(client) =
            running.iter().min_by_key(|client| (is_elsewhere(client), client.address.pid))
        {
            let ServerStatus { address, public_url, oauth, .. } =
                client.call(&ControlRequest::Status { memory: false }).await?;
            return Ok(Self {
                local_url: address.mcp_url,
                public_url,
                oauth,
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
            oauth: settings.oauth,
            mode: None,
        })
    }
}
