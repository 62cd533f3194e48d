//! What chat from OpenCode needs.

use anyhow::{Result, anyhow, bail};
use serde_json::Value;
use url::Url;

use super::{Check, Finding};
use crate::auth::Bearer;
use crate::chat::plugin::{self, PluginState};
use crate::chat::{Failure, McpServer, Registrations};
use crate::cli::plugin::tunnel_request;
use crate::config::Settings;
use crate::control::{self, ControlRequest};
use crate::notion::{self, Account, Credential};
use crate::sandbox::user_variables;
use crate::store::Store;

pub fn plugin() -> Result<Finding> {
    let folder = plugin::folder()?;
    match plugin::state(&folder, &std::env::current_exe()?)? {
        PluginState::Missing => Ok(Finding::Skipped(
            "not installed; `notioncode plugin install` adds Notion AI to OpenCode",
        )),
        PluginState::Stale => bail!(
            "it belongs to another version or copy of notioncode; run `notioncode plugin install`"
        ),
        PluginState::Current => Ok(Finding::Ok(format!("installed in {}", folder.display()))),
    }
}

pub async fn login(settings: &Settings) -> Result<Finding> {
    let account = match Account::load(&settings.notion) {
        Err(Failure::NotLoggedIn) => {
            return Ok(Finding::Skipped("not logged in; chat needs `notioncode login`"));
        }
        account => account?,
    };
    let login = notion::check_login(&settings.notion, &account.credential).await?;
    Ok(Finding::Ok(format!("logged in as {}", login.user_name)))
}

/// A connection that the user added by hand can be looked at with no daemon and no turn.
pub async fn manual_connection(settings: &Settings) -> Option<Check> {
    let account = Account::load(&settings.notion).ok()?;
    let Credential::AccessToken(_) = account.credential else { return None };
    let public_url = settings.public_url.clone()?;
    let look = async {
        let (server, registrations) = server_at(settings, public_url)?;
        let found = notion::diagnose_connection(&settings.notion, &server, &registrations).await;
        found.map(Finding::Ok).map_err(|failure| anyhow!(failure))
    };
    Some(Check::new("notion-connection", look.await))
}

/// Starts the daemon that Notion will call, and its tunnel, so that the way to it can be checked
/// before [`live`].
pub async fn start_daemon(settings: &Settings) -> Result<(McpServer, Registrations), Check> {
    Account::load(&settings.notion)
        .map_err(|failure| Check::new("notion-login", Err(failure.into())))?;
    let start = async {
        tunnel_request(settings, None)?;
        let daemon = control::join_or_start(settings).await?;
        let public_url = match &settings.public_url {
            Some(url) => url.clone(),
            None => {
                let env = user_variables();
                let request = ControlRequest::Tunnel { program: None, env, root: None };
                let opened: Value = daemon.call(&request).await?;
                serde_json::from_value(opened["public_url"].clone())?
            }
        };
        server_at(settings, public_url)
    };
    start.await.map_err(|error| Check::new("notion-connection", Err(error)))
}

fn server_at(settings: &Settings, public_url: Url) -> Result<(McpServer, Registrations)> {
    let server = McpServer::of(settings, &Bearer::mcp(settings)?, public_url)?;
    Ok((server, Registrations::new(Store::open(&settings.paths.state)?)))
}

/// The login, the models, the connection and one turn.
pub async fn live(
    settings: &Settings,
    (server, registrations): &(McpServer, Registrations),
) -> impl Iterator<Item = Check> {
    let found = notion::diagnose(&settings.notion, Some((server, registrations))).await;
    found.into_iter().map(|notion::Diagnosis { name, outcome }| {
        let outcome = outcome.map(Finding::Ok).map_err(|failure| anyhow!(failure));
        Check::new(&format!("notion-{name}"), outcome)
    })
}
