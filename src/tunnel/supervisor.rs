//! Keeps one tunnel open for as long as anyone holds it.

use std::path::Path;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::task::TaskTracker;
use url::Url;

use super::program::TunnelProgram;
use super::request::TunnelRequest;
use super::running::RunningTunnel;
use super::state::TunnelState;
use crate::auth::proof::{self, AnotherServer, NoAnswer};
use crate::engine::Engine;
use crate::tasks::lock;

/// A program that cannot reach its service tries for good, and says nothing more.
const ADDRESS_PATIENCE: Duration = Duration::from_secs(30);
/// A new name takes a while to resolve, and to get its certificate.
const PROOF_PATIENCE: Duration = Duration::from_secs(25);
const PROOF_RETRY: Duration = Duration::from_millis(500);
/// The pause before another start doubles up to the longest. A run that long resets it.
const SHORTEST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub struct Tunnel {
    engine: Arc<Engine>,
    /// Where the tunnel must lead. A stdio server has none.
    local_url: Option<Url>,
    state: watch::Sender<TunnelState>,
    /// A change ends the program that is running.
    wanted: watch::Sender<Option<TunnelRequest>>,
    holds: Mutex<Weak<TunnelHold>>,
    /// For those who want it until the daemon ends.
    lasting_hold: Mutex<Option<Arc<TunnelHold>>>,
    supervisor: TaskTracker,
}

/// The tunnel closes when this is dropped.
pub struct TunnelHold(Arc<Tunnel>);

impl Tunnel {
    pub fn new(engine: Arc<Engine>, local_url: Option<Url>) -> Arc<Self> {
        Arc::new(Self {
            engine,
            local_url,
            state: watch::Sender::default(),
            wanted: watch::Sender::default(),
            holds: Mutex::default(),
            lasting_hold: Mutex::default(),
            supervisor: TaskTracker::new(),
        })
    }

    pub fn state(&self) -> TunnelState {
        self.state.borrow().clone()
    }

    /// The URL of the settings, or else that of a tunnel, which is started if need be and then
    /// stays until the daemon ends. The error says what to install or mend.
    pub async fn public_url(self: &Arc<Self>, request: TunnelRequest) -> Result<Url> {
        if let Some(url) = &self.engine.services.settings.public_url {
            return Ok(url.clone());
        }
        let hold = self.hold(request)?;
        *lock(&self.lasting_hold) = hold;
        let mut states = self.state.subscribe();
        let state = states.wait_for(|state| *state != TunnelState::Starting).await?.clone();
        match state {
            TunnelState::Open { url, .. } => Ok(url),
            TunnelState::Down { reason } => {
                lock(&self.lasting_hold).take();
                Err(anyhow!(reason))
            }
            _ => Err(anyhow!("the daemon is shutting down")),
        }
    }

    /// Starts the tunnel unless it is running, and does not wait for it. `None` if the settings
    /// have a public URL.
    pub fn hold(self: &Arc<Self>, request: TunnelRequest) -> Result<Option<Arc<TunnelHold>>> {
        if self.engine.services.settings.public_url.is_some() {
            return Ok(None);
        }
        let Some(local_url) = &self.local_url else {
            bail!("this server has no port for a tunnel to lead to");
        };
        match self.state() {
            TunnelState::Open { program, .. }
                if request.program.is_some_and(|it| it != program) =>
            {
                bail!(
                    "the daemon has one tunnel, and {program} is carrying it; leave --tunnel out, \
                     or first end what uses it"
                );
            }
            TunnelState::Open { .. } | TunnelState::Starting => {}
            TunnelState::Closed | TunnelState::Down { .. } => {
                self.state.send_replace(TunnelState::Starting);
                self.wanted.send_replace(Some(request));
            }
        }
        if self.supervisor.is_empty() {
            self.supervisor.spawn(self.clone().supervise(local_url.clone()));
        }
        let mut holds = lock(&self.holds);
        let hold = holds.upgrade().unwrap_or_else(|| Arc::new(TunnelHold(self.clone())));
        *holds = Arc::downgrade(&hold);
        Ok(Some(hold))
    }

    /// Once the engine is stopping, waits until the program is gone.
    pub async fn gone(&self) {
        self.supervisor.close();
        self.supervisor.wait().await;
    }

    async fn supervise(self: Arc<Self>, local_url: Url) {
        let mut wanted = self.wanted.subscribe();
        while !self.engine.stopping.is_cancelled() {
            let request = wanted.borrow_and_update().clone();
            let mut attempts = Attempts { tunnel: &self, local_url: &local_url, running: None };
            tokio::select! {
                biased;
                () = self.engine.stopping.cancelled() => {}
                _ = wanted.changed() => {}
                () = attempts.keep_open(request) => {}
            }
            attempts.stop_program().await;
        }
        self.state.send_replace(TunnelState::Closed);
    }
}

impl Drop for TunnelHold {
    fn drop(&mut self) {
        let Self(tunnel) = self;
        tunnel.wanted.send_replace(None);
        tunnel.state.send_replace(TunnelState::Closed);
        tunnel.engine.services.exposure.set_public_url(None);
    }
}

/// The starts that one request leads to.
struct Attempts<'a> {
    tunnel: &'a Tunnel,
    local_url: &'a Url,
    running: Option<RunningTunnel>,
}

impl Attempts<'_> {
    /// It never returns.
    async fn keep_open(&mut self, request: Option<TunnelRequest>) {
        let Some(mut request) = request else { return std::future::pending().await };
        let mut pause = SHORTEST_PAUSE;
        loop {
            let started = Instant::now();
            let reason = self.run_first_that_works(&mut request).await;
            tracing::warn!("the tunnel is down: {reason}");
            self.tunnel.state.send_replace(TunnelState::Down { reason });
            if started.elapsed() > LONGEST_PAUSE {
                pause = SHORTEST_PAUSE;
            }
            sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    /// Returns why there is no tunnel any more.
    async fn run_first_that_works(&mut self, request: &mut TunnelRequest) -> String {
        let installed = match request.installed() {
            Ok(installed) => installed,
            Err(advice) => return advice,
        };
        let mut reasons = Vec::new();
        for (program, path) in installed {
            let outcome = self.run(program, &path, request).await;
            self.tunnel.engine.services.exposure.set_public_url(None);
            self.stop_program().await;
            match outcome {
                Ok(ending) => {
                    // Clients know this program's address, so no other may take its place.
                    request.program = Some(program);
                    return format!("{program}: {ending:#}");
                }
                Err(failure) => reasons.push(format!("{program}: {failure:#}")),
            }
        }
        reasons.join("\n")
    }

    /// Fails if the tunnel never opens. Otherwise it returns why it ended.
    async fn run(
        &mut self,
        program: TunnelProgram,
        path: &Path,
        request: &TunnelRequest,
    ) -> Result<anyhow::Error> {
        let target = self.local_url.origin().ascii_serialization();
        let running = self.running.insert(RunningTunnel::start(program, path, request, &target)?);
        let url = running.address(ADDRESS_PATIENCE).await?;
        // Until then, requests for that host are refused, and the proof is one.
        self.tunnel.engine.services.exposure.set_public_url(Some(url.clone()));
        let doubt = tokio::select! {
            doubt = prove(&url, self.local_url) => doubt?,
            ending = running.ending() => return Err(ending),
        };
        tracing::info!("{program} serves {url}");
        let lasts = program.keeps(&url);
        self.tunnel.state.send_replace(TunnelState::Open { program, url, lasts, doubt });
        Ok(running.ending().await)
    }

    async fn stop_program(&mut self) {
        if let Some(running) = self.running.take() {
            running.stop().await;
        }
    }
}

/// Fails if something else answers there. If nothing does, it returns why: others may still reach
/// the address.
async fn prove(url: &Url, local_url: &Url) -> Result<Option<String>> {
    let started = Instant::now();
    loop {
        let Err(error) = proof::check(url, local_url).await else { return Ok(None) };
        if error.is::<AnotherServer>() || started.elapsed() > PROOF_PATIENCE {
            return Ok(Some(error.downcast::<NoAnswer>()?.cause));
        }
        sleep(PROOF_RETRY).await;
    }
}
