//! What every thread of one server shares.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Duration;

use anyhow::{Result, anyhow};
use secrecy::SecretString;
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;
use tokio_util::task::TaskTracker;

use super::ledger::Turns;
use super::recorder::Recorder;
use super::slots::Slots;
use crate::config::Settings;
use crate::fs::resolve;
use crate::history;
use crate::linux::Level;
use crate::runtime::{self, Linking, Location, Runtime};
use crate::sandbox::{self, Sandbox, Shield};
use crate::store::{Instance, Store, reap_instances};
use crate::tasks::blocking;

const PRUNE_INTERVAL: Duration = Duration::from_secs(3600);
/// Keeps the first prune out of the way of the first call.
const FIRST_PRUNE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// One project, one thread, and a turn that never ends.
    Standalone,
    Shared,
}

#[derive(Debug)]
pub struct Services {
    pub settings: Settings,
    pub mode: Mode,
    pub store: Store,
    pub instance: Instance,
    pub level: Level,
    /// The ports that this server listens on, which `webfetch` refuses. Set before the first claim.
    pub ports: OnceLock<Vec<u16>>,
    pub sandbox: Sandbox,
    pub recorder: Recorder,
    pub running_jobs: Slots,
    /// Only the shared daemon takes turns.
    pub turns: Option<Turns>,
    pub shields: Mutex<HashMap<PathBuf, Weak<Shield>>>,
    /// Drivers and links, which a shutdown waits for.
    pub tasks: TaskTracker,
    runtime: OnceCell<Result<Runtime, String>>,
}

pub fn runtime_location(settings: &Settings) -> Location {
    let link = if settings.plain_link { Linking::Plain } else { Linking::Sliced };
    Location { dir: settings.paths.runtime.clone(), bun: settings.bun.clone(), link }
}

impl Services {
    /// Refuses a damaged runtime and a kernel that cannot confine a worker. `secrets` are kept out of the record.
    pub fn open(settings: Settings, mode: Mode, secrets: Vec<SecretString>) -> Result<Arc<Self>> {
        let runtime = OnceCell::new_with(runtime::verify(&runtime_location(&settings))?.map(Ok));
        let access = &settings.access;
        let sandbox = Sandbox {
            enabled: access.sandbox,
            max_abi: access.max_landlock_abi,
            network: access.network,
            read: access.read.clone(),
            write: access.write.clone(),
            variables: access.variables.clone(),
            private: [&settings.paths.state, &settings.paths.config, &settings.notion.account_file]
                .map(|path| resolve(path))
                .into(),
        };
        let level = sandbox.check()?;
        let store = Store::open(&settings.paths.state)?;
        Self::recover(&store)?;
        tokio::spawn(prune_periodically(store.clone()));
        Ok(Arc::new(Self {
            mode,
            instance: Instance::register(&store)?,
            store,
            level,
            ports: OnceLock::new(),
            sandbox,
            recorder: Recorder::new(secrets),
            running_jobs: Slots::new(
                "The server",
                settings.limits.running_jobs,
                "running jobs (OPENCODE_MCP_MAX_RUNNING_JOBS)",
            ),
            turns: (mode == Mode::Shared)
                .then(|| Turns::open(&settings.paths.state))
                .transpose()?,
            shields: Mutex::default(),
            tasks: TaskTracker::new(),
            runtime,
            settings,
        }))
    }

    /// Settles the commits that killed servers left half done, and removes their private folders.
    pub fn recover(store: &Store) -> Result<()> {
        reap_instances(store.dir(), |id| {
            if let Err(error) = history::recover(store, id) {
                tracing::error!("cannot settle what a killed server left: {error:#}");
            }
            sandbox::clean_up(&homes(store, id));
        })
    }

    /// The runtime, installed first if there is none.
    pub async fn runtime(&self) -> Result<&Runtime> {
        let install = || {
            let location = runtime_location(&self.settings);
            blocking(move || runtime::ensure(&location).map_err(|error| format!("{error:#}")))
        };
        self.runtime.get_or_init(install).await.as_ref().map_err(|error| anyhow!("{error}"))
    }

    /// Checked again for each worker, because a daemon may run for weeks.
    pub async fn verified_runtime(&self) -> Result<Runtime> {
        self.runtime().await?;
        let location = runtime_location(&self.settings);
        let verified = blocking(move || runtime::verify(&location)).await?;
        verified.ok_or_else(|| anyhow!("the runtime has been removed; run `notioncode setup`"))
    }

    pub fn homes(&self) -> PathBuf {
        homes(&self.store, self.instance.id())
    }

    /// Waits until every worker is gone and every job is on record.
    pub async fn settle(&self) {
        self.tasks.close();
        self.tasks.wait().await;
        self.recorder.flush().await;
        if let Some(turns) = &self.turns
            && let Err(error) = turns.flush().await
        {
            tracing::error!("cannot record the last turns: {error:#}");
        }
        let homes = self.homes();
        blocking(move || sandbox::clean_up(&homes)).await;
    }
}

fn homes(store: &Store, instance: &str) -> PathBuf {
    store.dir().join("homes").join(instance)
}

async fn prune_periodically(store: Store) {
    let mut ticks =
        tokio::time::interval_at(tokio::time::Instant::now() + FIRST_PRUNE, PRUNE_INTERVAL);
    loop {
        ticks.tick().await;
        let store = store.clone();
        if let Err(error) =
            blocking(move || history::prune(&store).and(super::claim::prune_caches(&store))).await
        {
            tracing::warn!("cannot prune the state directory: {error:#}");
        }
    }
}
