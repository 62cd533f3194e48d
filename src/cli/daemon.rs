//! `notioncode daemon`

use std::time::Duration;

use anyhow::Result;
use futures_util::FutureExt;
use futures_util::future::join;
use sd_notify::NotifyState;
use tracing::Level;

use super::{Listen, logging};
use crate::control::{ADDRESS_FILE, take_place};
use crate::server::Server;
use crate::store::write_private;
use crate::thread::Mode;

/// Run the shared daemon, which serves every claimed project on one /mcp
#[derive(clap::Args)]
#[command(after_help = "Example:\n  notioncode daemon --idle-exit never")]
pub struct Daemon {
    /// Exit this long after the last claim has gone
    #[arg(long, value_name = "SECONDS|never", default_value = "60", value_parser = idle_exit)]
    idle_exit: IdleExit,
    /// Log to daemon.log in the state directory instead of stderr
    #[arg(long)]
    log_to_file: bool,
    #[command(flatten)]
    listen: Listen,
}

#[derive(Clone)]
struct IdleExit(Option<Duration>);

fn idle_exit(text: &str) -> Result<IdleExit, &'static str> {
    if text.trim().eq_ignore_ascii_case("never") {
        return Ok(IdleExit(None));
    }
    let seconds = text.trim().parse().map_err(|_| "give a whole number of seconds, or `never`")?;
    Ok(IdleExit(Some(Duration::from_secs(seconds))))
}

impl Daemon {
    pub async fn run(self) -> Result<()> {
        let settings = self.listen.settings()?;
        let state = settings.paths.state.clone();
        let _only_one = take_place(&state).await?;
        logging::start(settings.log.unwrap_or(Level::INFO), self.log_to_file.then_some(&state))?;

        let mut server = Server::open(settings, Mode::Shared, true).await?;
        let engine = server.engine.clone();
        engine.services.runtime().await?;
        let shares = server.shares.clone();
        shares.restore().await?;
        shares.tidy().await;
        server.announce(None)?;
        let address_file = state.join(ADDRESS_FILE);
        write_private(&address_file, serde_json::to_vec(&server.address)?)?;
        sd_notify::notify(&[NotifyState::Ready])?;
        if let Some(url) = &server.address.mcp_url {
            tracing::info!("serving {url}; sandbox: {}", engine.services.level);
        }
        let keep_house = join(engine.keep_house(self.idle_exit.0), shares.keep_house());
        let outcome = server.run(keep_house.map(|_| Ok(()))).await;
        let _ = fs_err::remove_file(address_file);
        tracing::info!("stopped");
        outcome
    }
}
