//! The step of `login` that settles how Notion reaches this machine.

use std::net::SocketAddr;

use anyhow::Result;
use url::Url;

use crate::chat::{Failure, PluginOptions};
use crate::cli::notion_steps;
use crate::cli::terminal::{ask, one_line, say};
use crate::config::{self, Settings};
use crate::control::Client;
use crate::notion;
use crate::sandbox::user_variables;
use crate::tunnel::{TunnelProgram, TunnelRequest};

const VARIABLE: &str = "OPENCODE_NOTION_MCP_URL";

/// Gives whether there is a way in. With `is_by_hand`, the user must add it to Notion.
pub async fn settle(given: Option<Url>, is_by_hand: bool) -> Result<bool> {
    let settings = PluginOptions::load()?.settings;
    let installed = TunnelRequest::new(None, user_variables(), None).installed();
    let program = installed.ok().and_then(|found| Some(found.first()?.0));
    let chosen = match given {
        None if settings.public_url.is_none() => ask_for_url(&settings, program)?,
        given => given,
    };
    let url = match chosen {
        Some(url) => store(&settings, &url)?,
        None => settings.public_url.clone(),
    };
    match (&url, program) {
        (Some(url), _) => say(format!("Notion will reach your tools at {url}."))?,
        (None, Some(program)) => say(format!(
            "Notion will reach your tools through {program}, which starts with your first message."
        ))?,
        (None, None) => {
            say(Failure::NoPublicUrl)?;
            return Ok(false);
        }
    }
    if let Some(url) = url.as_ref().filter(|_| is_by_hand) {
        say(notion_steps::by_hand(&settings, url, notion::SHOW_TOKEN).await)?;
    } else if is_by_hand {
        say("Notion's official API cannot add the connection. If it has none, you must add it.")?;
        say(match program {
            Some(TunnelProgram::Cloudflared) => {
                "The chat shows the steps. cloudflared's \
                address changes at each start, and you must then repeat them: prefer tailscale, \
                ngrok or --public-url."
            }
            _ => "The chat shows the steps, once the tunnel has its address.",
        })?;
    }
    Ok(true)
}

fn ask_for_url(settings: &Settings, program: Option<TunnelProgram>) -> Result<Option<Url>> {
    let local = SocketAddr::new(settings.host, settings.port);
    let default = program.map_or("none yet".to_owned(), |program| format!("use {program}"));
    let question = format!("Public URL of your own tunnel to {local} [{default}]: ");
    while let Some(typed) = ask(&question)?.filter(|typed| !typed.is_empty()) {
        match config::public_url(&typed) {
            Ok(url) => return Ok(Some(url)),
            Err(error) => say(format!("It {error}."))?,
        }
    }
    Ok(None)
}

/// Gives the URL that then holds.
fn store(before: &Settings, url: &Url) -> Result<Option<Url>> {
    let file = before.paths.config_file();
    config::set_in_file(&file, VARIABLE, url.as_str())?;
    say(one_line(format!("The public URL is in {}.", file.display())))?;
    let holding = PluginOptions::load()?.settings.public_url;
    if holding.as_ref() != Some(url) {
        say(format!("{VARIABLE} or the plugin's `publicUrl` is set, and wins. Unset it."))?;
    } else if before.public_url != holding && Client::daemon(&before.paths.state)?.is_some() {
        say("The running daemon has another address. Quit OpenCode, and run `notioncode stop`.")?;
    }
    Ok(holding)
}
