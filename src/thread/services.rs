//! What every thread of one server shares.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use anyhow::{Result, anyhow};
use secrecy::SecretString;
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;
use tokio_util::task::TaskTracker;
use url::Url;

use super::exposure::Exposure;
use super::grants::sandbox_settings;
use super::recorder::Recorder;
use super::slots::Slots;
use super::watchers::Watchers;
use crate::config::Settings;
use crate::history;
use crate::linux::Level;
use crate::linux::gate::Way;
use crate::runtime::{self, Linking, Location, Runtime};
use crate::sandbox::{self};
use crate::store::{Instance, Store, reap_instances};
use crate::tasks::blocking;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// One project, one thread, and a turn that never ends.
    Standalone,
    Shared,
}

#[derive(Debug)]
pub struct Services {
    /// As they were at the start. A claim has those that can change.
    pub settings: Settings,
    pub exposure: Exposure,
    pub mode: Mode,
    pub store: Store,
    pub instance: Instance,
    pub level: Level,
    /// The ports that this server listens on, which `webfetch` refuses. Set before the first claim.
    pub ports: OnceLock<Vec<u16>>,
    /// The console on this machine. A server on stdio has none.
    pub local_console: OnceLock<Url>,
    pub(super) network: crate::network::Hub,
    pub recorder: Recorder,
    pub(super) running_jobs: Slots,
    pub watchers: Watchers,
    /// Whether OpenCode has driven a chat turn here.
    pub has_host: std::sync::atomic::AtomicBool,
    /// The threads' tasks, which a shutdown waits for.
    pub(super) tasks: TaskTracker,
    gate: OnceCell<Result<Way, String>>,
    runtime: OnceCell<Runtime>,
}

pub fn runtime_location(settings: &Settings) -> Location {
    let link = if settings.plain_link { Linking::Plain } else { Linking::Sliced };
    Location { dir: settings.paths.runtime.clone(), bun: settings.bun.clone(), link }
}

impl Services {
    /// Refuses a damaged runtime and a kernel that cannot confine a worker. `secrets` are kept
    /// out of the record.
    pub fn open(settings: Settings, mode: Mode, secrets: Vec<SecretString>) -> Result<Arc<Self>> {
        let runtime = OnceCell::new_with(runtime::verify(&runtime_location(&settings))?);
        let level = sandbox_settings(&settings).check()?;
        let store = Store::open(&settings.paths.state)?;
        Self::recover(&store)?;
        Ok(Arc::new(Self {
            exposure: Exposure::of(&settings),
            mode,
            instance: Instance::register(&store)?,
            store,
            level,
            ports: OnceLock::new(),
            local_console: OnceLock::new(),
            network: Default::default(),
            recorder: Recorder::new(secrets),
            running_jobs: Slots::new(
                "The server",
                settings.limits.running_jobs,
                "running jobs (OPENCODE_MCP_MAX_RUNNING_JOBS)",
            ),
            watchers: Watchers::default(),
            has_host: false.into(),
            gate: OnceCell::new(),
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

    /// The runtime, installed first if there is none. After a failure, the next call tries again.
    pub async fn runtime(&self) -> Result<&Runtime> {
        let install = || {
            let location = runtime_location(&self.settings);
            blocking(move || runtime::ensure(&location))
        };
        self.runtime.get_or_try_init(install).await
    }

    /// Checked again for each worker, because a daemon may run for weeks.
    pub async fn verified_runtime(&self) -> Result<Runtime> {
        self.runtime().await?;
        let location = runtime_location(&self.settings);
        let verified = blocking(move || runtime::verify(&location)).await?;
        verified.ok_or_else(|| anyhow!("the runtime has been removed; run `notioncode setup`"))
    }

    /// How commands' calls are stopped here, or why they cannot be.
    pub async fn gate(&self) -> Result<Way, String> {
        let choice = self.settings.access.gate;
        self.gate.get_or_init(|| blocking(move || choice.probe())).await.clone()
    }

    /// Where the user finds the console: beside the public URL, if there is one.
    pub fn console_url(&self) -> Option<Url> {
        let local = self.local_console.get()?;
        self.exposure.public_url().as_ref().unwrap_or(local).join(local.path()).ok()
    }

    pub fn homes(&self) -> PathBuf {
        homes(&self.store, self.instance.id())
    }

    /// Waits until every worker is gone and every job is on record.
    pub async fn settle(&self) {
        self.tasks.close();
        self.tasks.wait().await;
        self.recorder.flush().await;
        let homes = self.homes();
        blocking(move || sandbox::clean_up(&homes)).await;
    }
}

fn homes(store: &Store, instance: &str) -> PathBuf {
    store.dir().join("homes").join(instance)
}
