//! The one screen that `share` prints, and what it adds when the address changes.

use anyhow::Result;
use console::style;
use url::Url;

use crate::auth::proof;
use crate::cli::clients::recipes::share_steps;
use crate::cli::pair::show_links;
use crate::cli::service;
use crate::cli::terminal::{one_line, plain, say};
use crate::config::{Policy, Settings};
use crate::control::{Client, ControlRequest, Sharing};
use crate::fs::{Repository, resolve};
use crate::tunnel::TunnelState;

pub struct ShareScreen {
    /// The project's.
    settings: Settings,
    /// How to get a tunnel program, if one was wanted and there is none.
    missing_program: Option<String>,
    has_terminal: bool,
    /// The address that the user was last given.
    shown_url: Option<Url>,
    /// Whether the user was last told that the tunnel is down.
    is_down: bool,
}

impl ShareScreen {
    pub fn new(settings: Settings, missing_program: Option<String>, has_terminal: bool) -> Self {
        Self { settings, missing_program, has_terminal, shown_url: None, is_down: false }
    }

    /// Prints whatever is news.
    pub async fn update(&mut self, client: &Client, sharing: &Sharing) -> Result<()> {
        let public_url = match &sharing.tunnel {
            TunnelState::Starting => return Ok(()),
            TunnelState::Closed => self.settings.public_url.as_ref(),
            TunnelState::Open { url, .. } => Some(url),
            TunnelState::Down { reason } => {
                if !self.is_down {
                    warn(&format!("\nThe tunnel is down, and will be tried again.\n{reason}"))?;
                    self.is_down = true;
                }
                if self.shown_url.is_some() {
                    return Ok(());
                }
                None
            }
        };
        if public_url.is_some() && self.is_down {
            self.is_down = false;
            say("The tunnel is up.")?;
        }
        let Some(local_url) = &client.address.mcp_url else { return Ok(()) };
        let url = public_url.unwrap_or(local_url).clone();
        match self.shown_url.replace(url.clone()) {
            Some(shown) if shown == url => return Ok(()),
            Some(_) => warn("\nThe address has changed. Give your client the new one.")?,
            None => {}
        }
        let name = style(one_line(&sharing.name)).bold();
        say(format!("\nSharing {} as {name}, at\n", one_line(sharing.root.display())))?;
        say(format!("  {}\n", style(&url).bold()))?;
        self.describe_address(&url, local_url, &sharing.tunnel).await?;
        say(share_steps(&one_line(&sharing.name), url == *local_url, self.has_terminal))?;
        show_links(&client.call(&ControlRequest::ConsoleLinks).await?)?;
        self.describe_terms(sharing)
    }

    async fn describe_address(&self, url: &Url, local: &Url, tunnel: &TunnelState) -> Result<()> {
        let TunnelState::Open { program, lasts, doubt, .. } = tunnel else {
            if url != local {
                return match proof::check(url, local).await {
                    Ok(()) => Ok(say("The address reaches this daemon.")?),
                    Err(error) => warn(&format!("The address is not proven: {error}.")),
                };
            }
            let cause = self.missing_program.as_ref().map(|advice| format!(": {advice}"));
            return warn(&format!("Only this machine can reach it{}.", cause.unwrap_or_default()));
        };
        match doubt {
            None => say(format!("The address reaches this daemon, through {program}."))?,
            Some(doubt) => warn(&format!("The address is not proven, but may work: {doubt}."))?,
        }
        if *lasts {
            return Ok(());
        }
        warn(
            "It will not last: when the tunnel restarts, clients must be connected again.\nThat of \
             tailscale lasts, and so does a `public_url` of your own.",
        )
    }

    fn describe_terms(&self, sharing: &Sharing) -> Result<()> {
        let repository = Repository::find(&sharing.root, &resolve(&self.settings.paths.home));
        if let Some(Repository { top, .. }) = repository.filter(|it| it.top != sharing.root) {
            let top = one_line(top.display());
            warn(&format!(
                "Chats can also read the rest of the repository {top}, and its history."
            ))?;
        }
        if !sharing.others.is_empty() {
            let others = one_line(sharing.others.join(", "));
            warn(&format!("Clients at this address can also open: {others}."))?;
        }
        say(match self.settings.policy {
            Policy::Auto => {
                "Edits and commands run at once. What cannot be undone waits for you, except in \
                 caches\nsuch as node_modules, which are not kept."
            }
            Policy::Ask => "Edits and commands ask for permission.",
            Policy::ReadOnly => "Chats can only read.",
        })?;
        if !sharing.keep {
            return Ok(say("Press Ctrl-C to stop sharing.")?);
        }
        say("It stays shared until `notioncode unshare`.")?;
        if !service::is_installed(&self.settings) {
            say("To have it come back after a reboot, run `notioncode service install`.")?;
        }
        Ok(())
    }
}

/// The text may hold a program's words.
fn warn(text: &str) -> Result<()> {
    Ok(say(style(plain(text)).yellow())?)
}
