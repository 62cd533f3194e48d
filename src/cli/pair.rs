//! `notioncode console`

use std::io;

use anyhow::{Result, ensure};
use console::style;
use qrcode::render::unicode::Dense1x2;
use qrcode::{EcLevel, QrCode};
use serde_json::json;
use url::Url;

use super::terminal::{local_time, one_line, say, say_json};
use crate::auth::Pairing;
use crate::control::{Client, ConsoleLinks, ControlRequest};
use crate::store::Store;
use crate::thread::Mode;

/// Half of what the standard asks for. It is enough for phones, and keeps the code on one screen.
const QUIET_MODULES: u32 = 2;

/// Print a one-time link that pairs a browser with the console, where you watch, approve and undo
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  notioncode console\n  notioncode console --list\n  \
        notioncode console --revoke browser_0123456789ab")]
pub struct Pair {
    /// List the paired browsers instead
    #[arg(long)]
    list: bool,
    /// Shut one browser out at once, or with `all` every browser and unused link
    #[arg(long, value_name = "ID", conflicts_with_all = ["list", "json"])]
    revoke: Option<String>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

impl Pair {
    pub async fn run(self) -> Result<()> {
        let state = super::settings()?.paths.state;
        if let Some(id) = self.revoke.as_deref().map(str::trim) {
            let only = Some(id).filter(|id| *id != "all");
            let found = Pairing::new(&Store::open(&state)?).revoke(only)?;
            ensure!(
                found || only.is_none(),
                "there is no such browser; `notioncode console --list` shows their ids"
            );
            return Ok(say(if found { "Revoked." } else { "No browser was paired." })?);
        }
        if self.list {
            return list(&Pairing::new(&Store::open(&state)?), self.json);
        }
        let mut servers = Client::all(&state)?;
        servers.retain(|server| server.address.mcp_url.is_some());
        servers.sort_by_key(|server| (server.address.mode != Mode::Shared, server.address.pid));
        ensure!(
            !servers.is_empty(),
            "no server with a console is running; `notioncode share`, `attach` or `serve --http` \
             starts one"
        );
        let mut consoles: Vec<ConsoleLinks> = Vec::new();
        for server in &servers {
            consoles.push(server.call(&ControlRequest::ConsoleLinks).await?);
        }
        if self.json {
            return Ok(say_json(&json!({"consoles": consoles}))?);
        }
        consoles.iter().try_for_each(show_links)
    }
}

/// With a QR code for the public one.
pub fn show_links(ConsoleLinks { public, local, minutes }: &ConsoleLinks) -> Result<()> {
    say(format!("Each link pairs one browser with the console, within {minutes} minutes:"))?;
    say(format!("  On this machine: {local}"))?;
    if let Some(public) = public {
        say(format!("  From anywhere:   {public}"))?;
        show_qr_code(public)?;
    }
    Ok(())
}

fn show_qr_code(link: &Url) -> Result<()> {
    let code = QrCode::with_error_correction_level(link.as_str(), EcLevel::L)?;
    let colours = code.to_colors();
    let picture = qrcode::render::Renderer::new(&colours, code.width(), QUIET_MODULES)
        .dark_color(Dense1x2::Light)
        .light_color(Dense1x2::Dark)
        .build();
    // The colours are fixed, so that it is the right way round on a light terminal too.
    let show = |line| -> io::Result<()> { say(format!("  {}", style(line).white().on_black())) };
    Ok(picture.lines().try_for_each(show)?)
}

fn list(pairing: &Pairing, as_json: bool) -> Result<()> {
    let browsers = pairing.browsers()?;
    if as_json {
        return Ok(say_json(&json!({"browsers": browsers}))?);
    }
    if browsers.is_empty() {
        say("No browser is paired.")?;
    }
    for browser in browsers {
        say(format!("{}  {}", style(browser.id).bold(), one_line(browser.name)))?;
        let paired = local_time(browser.paired_at);
        let seen = local_time(browser.seen_at);
        say(format!("  At {}, paired {paired}, last seen {seen}", one_line(browser.origin)))?;
    }
    Ok(())
}
