//! What chat from OpenCode needs.

use anyhow::{Result, anyhow, bail};

use super::{Check, Finding};
use crate::chat::Failure;
use crate::chat::plugin::{self, State};
use crate::cli::check_notion;
use crate::config::Settings;
use crate::control;
use crate::notion::{self, Account};

pub fn plugin() -> Result<Finding> {
    let folder = plugin::folder()?;
    match plugin::state(&folder, &std::env::current_exe()?)? {
        State::Missing => Ok(Finding::Skipped("not installed; `notioncode plugin install` adds Notion AI to OpenCode")),
        State::Stale => bail!("it belongs to another version or copy of notioncode; run `notioncode plugin install`"),
        State::Current => Ok(Finding::Ok(format!("installed in {}", folder.display()))),
    }
}

pub async fn login(settings: &Settings) -> Result<Finding> {
    let account = match Account::load(&settings.notion) {
        Err(Failure::NotLoggedIn) => return Ok(Finding::Skipped("not logged in; chat needs `notioncode login`")),
        account => account?,
    };
    let login = notion::check_login(&settings.notion, &account.credential).await?;
    Ok(Finding::Ok(format!("logged in as {}", login.user_name)))
}

/// Starts the daemon that [`live`] would, so that the way to it can be checked first. `live` reports a failure to start.
pub async fn start_daemon(settings: &Settings) {
    if settings.public_url.is_some() && Account::load(&settings.notion).is_ok() {
        control::join_or_start(settings).await.ok();
    }
}

/// The login, the models, the connection and one turn.
pub async fn live(settings: &Settings) -> impl Iterator<Item = Check> {
    check_notion(settings).await.into_iter().map(|notion::Check { name, outcome }| {
        Check::new(&format!("notion-{name}"), outcome.map(Finding::Ok).map_err(|failure| anyhow!(failure)))
    })
}
