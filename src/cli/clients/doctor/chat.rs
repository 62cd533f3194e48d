//! What chat from OpenCode needs.

use anyhow::{Result, anyhow, bail};

use super::{Check, Finding};
use crate::auth::Bearer;
use crate::chat::plugin::{self, PluginState};
use crate::chat::{Failure, McpServer};
use crate::config::Settings;
use crate::control;
use crate::notion::{self, Account};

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

/// Starts the daemon that Notion will call, so that the way to it can be checked before [`live`].
pub async fn start_daemon(settings: &Settings) -> Result<McpServer, Check> {
    Account::load(&settings.notion)
        .map_err(|failure| Check::new("notion-login", Err(failure.into())))?;
    let start = async {
        let server = McpServer::of(settings, Bearer::mcp(settings)?.0)?;
        control::join_or_start(settings).await?;
        Ok(server)
    };
    start.await.map_err(|error| Check::new("notion-connection", Err(error)))
}

/// The login, the models, the connection and one turn.
pub async fn live(settings: &Settings, server: &McpServer) -> impl Iterator<Item = Check> {
    let found = notion::diagnose(&settings.notion, Some(server)).await;
    found.into_iter().map(|notion::Diagnosis { name, outcome }| {
        let outcome = outcome.map(Finding::Ok).map_err(|failure| anyhow!(failure));
        Check::new(&format!("notion-{name}"), outcome)
    })
}
