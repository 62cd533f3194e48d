//! Gets ready what a thread's sandboxes start from: its folders, the runtime and the settings.

use std::sync::Arc;

use anyhow::Result;
use tokio::sync::OnceCell;

use super::crew::Starter;
use super::posting::Posting;
use super::services::Services;
use crate::config::VERSION;
use crate::frames;
use crate::history::CHANGE_LIMITS;
use crate::linux::plan::Occupant;
use crate::process::Shell;
use crate::runtime::Runtime;
use crate::sandbox::{Home, Launch, Lifespan};
use crate::secrets::SECRET_NAMES;
use crate::tasks::blocking;
use crate::worker::protocol::{self, Areas, ToWorker, WorkerSettings};
use crate::worker::{Briefing, Fence, WorkerConnection};

#[derive(Debug)]
pub struct Outfit {
    services: Arc<Services>,
    /// The thread's private folders, made when they are first needed.
    home: OnceCell<Arc<Home>>,
}

impl Outfit {
    pub fn new(services: Arc<Services>) -> Self {
        Self { services, home: OnceCell::new() }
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
    // Only its language servers write in the project.
    let gate = if posting.orders.lsp == false { None } else { services.gate().await.ok() };
    blocking(move || {
        let first_frame = start_frame(&services, &posting, &home, &runtime)?;
        let bun = Occupant::Program { path: runtime.bun, arguments: runtime.args, gate };
        let confinement = &posting.confinement;
        let fence = gate.map(|way| Fence { way, watch: confinement.watch() });
        let launch = Launch::new(bun, &runtime.readable, confinement, home)?;
        Ok((launch, Briefing { fence, first_frame }))
    })
    .await
}

async fn prepare_shell(outfit: Arc<Outfit>, posting: Arc<Posting>) -> Result<Launch> {
    // The first command needs to know, and need not wait for it.
    let _ = outfit.services.gate().await;
    let readable = outfit.services.runtime().await?.readable.clone();
    let home = outfit.home().await?;
    blocking(move || Launch::new(Occupant::Supervisor, &readable, &posting.confinement, home)).await
}

fn start_frame(
    services: &Services,
    Posting { confinement, orders }: &Posting,
    home: &Home,
    runtime: &Runtime,
) -> Result<Vec<u8>> {
    let settings = &services.settings;
    let sandbox = &confinement.settings;
    let granted = confinement.readable().iter().chain(confinement.writable());
    let covers = confinement.covers(home);
    let covered = covers.iter().map(|cover| &cover.shared);
    let reachable = granted.chain([&home.home, &home.tmp]).chain(covered);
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
        network: sandbox.network != crate::linux::Network::Off,
        rules: &orders.rules,
        starters_rules: &orders.starters_rules,
        lsp: &orders.lsp,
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
