//! `notioncode oauth`

use anyhow::{Result, ensure};
use console::style;
use serde_json::json;

use crate::auth::oauth::{Authority, GrantScope, OauthClient, Registration};
use crate::cli::terminal::{local_time, one_line, say, say_json};
use crate::store::Store;

const REVOKED: &str = "Revoked. What it has started goes on: `notioncode status` shows that, and \
    `notioncode unshare` or `notioncode stop --force` ends it.";

const OPENCODE_REDIRECT: &str = "http://127.0.0.1:19876/mcp/oauth/callback";

/// List and revoke what OAuth clients have been granted, or register a client in advance
#[derive(clap::Args)]
#[command(after_help = "Example:\n  notioncode oauth list")]
pub struct Oauth {
    #[command(subcommand)]
    action: OauthAction,
}

#[derive(clap::Subcommand)]
enum OauthAction {
    /// List the grants and the registered clients
    #[command(after_help = "Example:\n  notioncode oauth list --json")]
    List {
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// End a grant at once, or remove a registered client with its grants
    #[command(
        after_help = "Examples:\n  notioncode oauth revoke grant_0123456789ab\n  notioncode \
            oauth revoke --all"
    )]
    Revoke {
        /// The id of the grant or client
        #[arg(required_unless_present = "all")]
        id: Option<String>,
        /// End every grant, and every sign-in that is waiting
        #[arg(long, conflicts_with = "id")]
        all: bool,
    },
    /// Register a client, and print its id and secret as JSON. The secret is shown only now
    #[command(after_help = "Example:\n  notioncode oauth register 'My app' --redirect-uri \
            https://app.example/callback")]
    Register {
        /// What to call it
        name: String,
        /// Where the browser returns to; may be repeated. The default is OpenCode's
        #[arg(long, value_name = "URI", default_value = OPENCODE_REDIRECT)]
        redirect_uri: Vec<String>,
        /// Never grant it more than tools:read
        #[arg(long)]
        read_only: bool,
    },
}

impl Oauth {
    pub fn run(self) -> Result<()> {
        let authority = Authority::new(Store::open(&crate::cli::settings()?.paths.state)?);
        match self.action {
            OauthAction::List { json } => list(&authority, json),
            OauthAction::Revoke { id, all } => {
                let found = authority.revoke(id.as_deref().map(str::trim))?;
                ensure!(
                    found || all,
                    "there is no such grant or client; `notioncode oauth list` shows their ids"
                );
                Ok(say(if found { REVOKED } else { "There was nothing to revoke." })?)
            }
            OauthAction::Register { name, redirect_uri, read_only } => {
                let uris = redirect_uri.iter().map(|uri| uri.trim().to_owned()).collect();
                let scope = if read_only { GrantScope::Read } else { GrantScope::Execute };
                let mut registration = Registration::new(&name, uris, scope);
                let secret = registration.add_secret();
                let OauthClient { id, registration } = authority.register(registration)?;
                let client =
                    json!({"clientId": id, "clientSecret": secret, "scope": registration.scope});
                Ok(say(format!("{client:#}"))?)
            }
        }
    }
}

fn list(authority: &Authority, as_json: bool) -> Result<()> {
    let grants = authority.grants()?;
    let clients = authority.clients()?;
    if as_json {
        let client = |OauthClient { id, registration }: &OauthClient| {
            json!({
                "id": id, "name": registration.name, "redirect_uris": registration.redirect_uris,
                "scope": registration.scope,
            })
        };
        return Ok(say_json(
            &json!({"grants": grants, "clients": clients.iter().map(client).collect::<Vec<_>>()}),
        )?);
    }
    if grants.is_empty() {
        say("No client has a grant.")?;
    }
    for grant in grants {
        say(format!("{}  may {}", style(grant.id).bold(), grant.scope.meaning()))?;
        say(format!("  | {}\n  | {}", one_line(grant.client_name), grant.redirect_uri))?;
        let granted = local_time(grant.created_at);
        let renewed = local_time(grant.renewed_at);
        say(format!("  For {}, granted {granted}, renewed {renewed}", grant.audience))?;
    }
    for OauthClient { id, registration } in clients {
        say(format!(
            "{}  is registered, and may ask to {}",
            style(id).bold(),
            registration.scope.meaning()
        ))?;
        say(format!(
            "  | {}\n  | {}",
            one_line(registration.name),
            registration.redirect_uris.join(" ")
        ))?;
    }
    Ok(())
}
