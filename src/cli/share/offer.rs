//! `notioncode share`

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::time::{sleep, timeout};

use super::screen::ShareScreen;
use super::unshare;
use crate::auth::oauth::{Authority, GrantScope};
use crate::cli::Listen;
use crate::cli::clients::sign_ins;
use crate::cli::prompter::{self, Prompter};
use crate::cli::terminal::say;
use crate::config::Settings;
use crate::control::{self, Client, ControlRequest, Rejected, ServerStatus, Sharing};
use crate::sandbox::user_variables;
use crate::server::Signals;
use crate::share::{Presence, ShareOffer};
use crate::store::Store;
use crate::thread::Terms;
use crate::tunnel::{TunnelProgram, TunnelRequest, TunnelState};

const POLL: Duration = Duration::from_millis(100);
const LEAVING_TIMEOUT: Duration = Duration::from_secs(20);

/// Let chats open a project by name, from anywhere, until Ctrl-C
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  notioncode share ~/code/app\n  notioncode share --tunnel \
        tailscale --keep")]
pub struct Share {
    /// The project's folder
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// What gives it a public URL, if none is set [default: the first of these that works]
    #[arg(long, value_name = "NAME", ignore_case = true)]
    tunnel: Option<TunnelChoice>,
    /// Return at once, and share it across restarts until `notioncode unshare`
    #[arg(long)]
    keep: bool,
    #[command(flatten)]
    listen: Listen,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum TunnelChoice {
    Tailscale,
    Ngrok,
    Cloudflared,
    None,
}

struct Sharer {
    settings: Settings,
    offer: ShareOffer,
    screen: ShareScreen,
}

impl Share {
    pub async fn run(self) -> Result<()> {
        let settings = settings_for_running_daemon(self.listen).await?;
        let root = settings.check_root(&self.dir)?;
        let program = match self.tunnel {
            Some(TunnelChoice::Tailscale) => Some(TunnelProgram::Tailscale),
            Some(TunnelChoice::Ngrok) => Some(TunnelProgram::Ngrok),
            Some(TunnelChoice::Cloudflared) => Some(TunnelProgram::Cloudflared),
            Some(TunnelChoice::None) | None => None,
        };
        let needs_tunnel =
            settings.public_url.is_none() && !matches!(self.tunnel, Some(TunnelChoice::None));
        let request =
            needs_tunnel.then(|| TunnelRequest::new(program, user_variables(), Some(&root)));
        let missing = request.as_ref().and_then(|request| request.installed().err());
        if let Some(advice) = missing.clone().filter(|_| program.is_some()) {
            return Err(anyhow!(advice));
        }
        let terms = Terms {
            env: Some(user_variables()),
            watched: Some(prompter::is_interactive()),
            settings: Some(settings.for_claim()),
            ..Terms::default()
        };
        let tunnel = request.filter(|_| missing.is_none());
        let offer = ShareOffer { root, keep: self.keep, tunnel, terms };
        let screen = ShareScreen::new(offer.settings(&settings)?, missing, !self.keep);
        let mut sharer = Sharer { settings, offer, screen };
        if self.keep {
            return sharer.share().await.map(drop);
        }

        let state = sharer.settings.paths.state.clone();
        let mut signals = Signals::new()?;
        let presence = Presence::announce(&state, &sharer.offer.root)?;
        tokio::select! {
            outcome = sharer.stay_shared() => return outcome,
            () = signals.next() => drop(presence),
        }
        let leaving = unshare::withdraw(&state, &sharer.offer.root, true);
        timeout(LEAVING_TIMEOUT, leaving).await.unwrap_or(Ok(()))
    }
}

/// A daemon that is running, such as the service, keeps the port and public URL that it has,
/// unless the user asks for others.
async fn settings_for_running_daemon(listen: Listen) -> Result<Settings> {
    let listen = listen.with_auto_policy();
    let settings = listen.clone().settings()?;
    let Some(client) = Client::daemon(&settings.paths.state)? else { return Ok(settings) };
    match client.call::<ServerStatus>(&ControlRequest::Status { memory: false }).await {
        Ok(status) => listen.or_as_running(&settings, status.identity).settings(),
        Err(_) => Ok(settings),
    }
}

impl Sharer {
    /// Shares the project, and shows how to reach it once that is known.
    async fn share(&mut self) -> Result<Client> {
        let request = ControlRequest::Share(self.offer.clone());
        let client = control::send_to_daemon(&self.settings, &request).await?;
        let mut sharing = self.look(&client).await?;
        if sharing.tunnel == TunnelState::Starting {
            say("Starting the tunnel...")?;
        }
        while sharing.tunnel == TunnelState::Starting {
            sleep(POLL).await;
            sharing = self.look(&client).await?;
        }
        self.screen.update(&client, &sharing).await?;
        Ok(client)
    }

    /// Returns once something else has unshared the project.
    async fn stay_shared(&mut self) -> Result<()> {
        let mut prompter = Prompter::open();
        let mut client = self.share().await?;
        let state = self.settings.paths.state.clone();
        let store = Store::open(&state)?;
        loop {
            let Err(error) = self.attend(&client, &mut prompter, &store).await else { continue };
            if error.is::<Rejected>() {
                return Ok(say("\nThe project is no longer shared.")?);
            }
            if !error.is::<reqwest::Error>() {
                return Err(error);
            }
            say("\nThe daemon has gone. Chats go on with the same ids when it is back.")?;
            say("If you stopped it, run `notioncode share` again to bring it back.")?;
            control::wait_if_stopped(&state).await;
            if !unshare::is_shared(&store, &self.offer.root)? {
                return Ok(say("The project is no longer shared.")?);
            }
            client = self.share().await?;
            say("The daemon is back.")?;
        }
    }

    /// One look at the tunnel, the requests and the sign-ins.
    async fn attend(
        &mut self,
        client: &Client,
        prompter: &mut Prompter,
        store: &Store,
    ) -> Result<()> {
        let sharing = self.look(client).await?;
        self.screen.update(client, &sharing).await?;
        let waiting = client.approvals(false).await?;
        prompter.mark_settled(&waiting)?;
        for pending in waiting {
            if sharing.env_ids.contains(&pending.scope.env_id) {
                prompter.review(client, &pending).await?;
            }
        }
        let authority = || Authority::new(store.clone());
        let wants_code = prompter.offer(&authority().waiting().unwrap_or_default())?;
        let typed = prompter.pause(wants_code).await.filter(|line| !line.trim().is_empty());
        if let Some(code) = typed
            && let Err(error) = sign_ins::answer(&authority(), &code, Some(GrantScope::Execute))
        {
            say(format!("Not answered: {error}."))?;
        }
        Ok(())
    }

    async fn look(&self, client: &Client) -> Result<Sharing> {
        client.call(&ControlRequest::Sharing { root: self.offer.root.clone() }).await
    }
}
