//! Gets ready what a thread's sandboxes start from: its folders, the runtime and the settings.

use std::sync::Arc;

use anyhow::Result;
use tokio::sync::OnceCell;

use super::claim::Claim;
use super::crew::Starter;
use super::posting::Posting;
use super::services::Services;
use super::sponsor::{Sponsor, is_restricted};
use crate::config::VERSION;
use crate::frames;
use crate::history::CHANGE_LIMITS;
use crate::linux::gate::Screening;
use crate::linux::plan::Occupant;
use crate::linux::{Level, Network};
use crate::network::direct_to_proxy;
use crate::process::Shell;
use crate::runtime::Runtime;
use crate::sandbox::{Confinement, Home, Launch, Lifespan, ModeGuard};
use crate::secrets::SECRET_NAMES;
use crate::tasks::blocking;
use crate::worker::protocol::{self, Areas, ToWorker, WorkerSettings};
use crate::worker::{Briefing, Fence, WorkerConnection};

#[derive(Debug)]
pub struct Outfit {
    services: Arc<Services>,
    /// The thread's private folders, made when they are first needed.
    home: OnceCell<Arc<Home>>,
    /// Speaks for the worker.
    pub sponsor: Arc<Sponsor>,
}

impl Outfit {
    pub fn new(services: Arc<Services>, claim: &Arc<Claim>) -> Self {
        Self { sponsor: Sponsor::new(&services, claim), services, home: OnceCell::new() }
    }

    pub async fn home(&self) -> Result<Arc<Home>> {
        let create = || {
            let parent = self.services.homes();
            blocking(move || Home::create(&parent).map(Arc::new))
        };
        self.home.get_or_try_init(create).await.cloned()
    }
}

impl Starter for Arc<Outfit> {
    fn worker(&self, posting: Arc<Posting>, lifespan: &Lifespan) -> Result<Arc<WorkerConnection>> {
        WorkerConnection::start(prepare_worker(self.clone(), posting), lifespan)
    }

    fn shell(&self, posting: Arc<Posting>, lifespan: &Lifespan) -> Result<Arc<Shell>> {
        let level = posting.confinement.settings.check()?;
        let bounds = posting.confinement.settings.bounds;
        Shell::start(level, bounds, prepare_shell(self.clone(), posting), lifespan)
    }
}

async fn prepare_worker(outfit: Arc<Outfit>, posting: Arc<Posting>) -> Result<(Launch, Briefing)> {
    let services = outfit.services.clone();
    let (runtime, home) = tokio::try_join!(services.verified_runtime(), outfit.home())?;
    // Only its language servers write in the project, and only they and `webfetch` connect.
    let asks = posting.confinement.settings.network == Network::Ask;
    let needs_gate = asks || posting.orders.lsp != false;
    let gate = if needs_gate { services.gate().await.ok() } else { None };
    blocking(move || {
        let first_frame = start_frame(&services, &posting, &home, &runtime, gate.is_some())?;
        let bun = Occupant::Program { path: runtime.bun, arguments: runtime.args, gate };
        let confinement = &posting.confinement;
        let screen = outfit.sponsor.screen(confinement, &home, gate.is_some(), None)?;
        let modes = ModeGuard::new(confinement, &home);
        let fence = gate.map(|way| Fence { way, watch: confinement.watch(), modes, screen });
        let mut launch = Launch::new(bun, &runtime.readable, confinement, home)?;
        if gate.is_some() {
            put_behind_gate(&mut launch, &services, confinement)?;
        }
        Ok((launch, Briefing { fence, first_frame }))
    })
    .await
}

async fn prepare_shell(outfit: Arc<Outfit>, posting: Arc<Posting>) -> Result<Launch> {
    let has_gate = outfit.services.gate().await.is_ok();
    let readable = outfit.services.runtime().await?.readable.clone();
    let home = outfit.home().await?;
    blocking(move || {
        let mut launch = Launch::new(Occupant::Supervisor, &readable, &posting.confinement, home)?;
        if has_gate {
            put_behind_gate(&mut launch, &outfit.services, &posting.confinement)?;
        }
        Ok(launch)
    })
    .await
}

fn put_behind_gate(
    launch: &mut Launch,
    services: &Services,
    confinement: &Confinement,
) -> Result<()> {
    let plan = &mut launch.plan;
    if let Level::On { abi, .. } = plan.level {
        plan.screening = Screening::new(abi, is_restricted(confinement, true));
    }
    if plan.screening.hosts {
        direct_to_proxy(&mut plan.variables, services.network.proxy_address()?);
    }
    Ok(())
}

fn start_frame(
    services: &Services,
    Posting { confinement, orders }: &Posting,
    home: &Home,
    runtime: &Runtime,
    has_gate: bool,
) -> Result<Vec<u8>> {
    let settings = &services.settings;
    let sandbox = &confinement.settings;
    let granted = confinement.readable().iter().chain(confinement.writable());
    let covers = confinement.covers(home);
    let covered = covers.iter().map(|cover| &cover.shared);
    let reachable = granted.chain([&home.home, &home.tmp]).chain(covered);
    // Nothing would keep a language server to the allowed hosts.
    let is_leaky = sandbox.network == Network::Ask && !is_restricted(confinement, has_gate);
    let settings = WorkerSettings {
        root: &confinement.root,
        home: &settings.paths.home,
        files: Areas {
            read: &confinement.readable_beside_root(),
            write: &confinement.writable_beside_root(home),
        },
        private: &sandbox.private,
        secret_names: SECRET_NAMES,
        commands: reachable.map(|path| path.to_string_lossy().into_owned()).collect(),
        sandboxed: sandbox.enabled,
        network: sandbox.network != Network::Off,
        policy: orders.policy,
        rules: &orders.rules,
        starters_rules: &orders.starters_rules,
        lsp: if is_leaky { &serde_json::Value::Bool(false) } else { &orders.lsp },
        formatter: &orders.formatter,
        ripgrep: &runtime.ripgrep,
        own_ports: services.ports.get().map_or(&[], Vec::as_slice),
        user_agent: &format!("notioncode/{VERSION}"),
        reply_bytes: settings.limits.reply_bytes,
        attachment_bytes: settings.limits.attachment_bytes,
        change_limits: CHANGE_LIMITS,
    };
    frames::encode(&ToWorker::Start { version: protocol::VERSION, settings: &settings }, &[])
}
