//! The operator's sandbox settings, whose grants follow `config.toml` while the server runs.

use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use jiff::Timestamp;

use crate::config::{Access, Paths, Settings};
use crate::fs::{Stamp, resolve};
use crate::sandbox::SandboxSettings;
use crate::tasks::lock;

#[derive(Debug)]
pub struct CurrentGrants {
    paths: Paths,
    loaded: Mutex<Loaded>,
}

#[derive(Debug)]
struct Loaded {
    settings: Arc<SandboxSettings>,
    file: FileState,
}

#[derive(Debug, PartialEq)]
enum FileState {
    Absent,
    Settled(Stamp),
    /// It could change again and keep its stamp, so it has to be read again.
    Unsettled,
}

impl CurrentGrants {
    pub fn new(settings: &Settings) -> Self {
        let Settings { access, paths, notion, .. } = settings;
        let private = [&paths.state, &paths.config, &notion.account_file];
        let sandbox = SandboxSettings {
            enabled: access.sandbox,
            max_abi: access.max_landlock_abi,
            bounds: access.bounds,
            network: access.network,
            read: access.read.clone(),
            write: access.write.clone(),
            variables: access.variables.clone(),
            private: private.into_iter().map(|path| resolve(path)).collect(),
        };
        let loaded = Loaded { settings: Arc::new(sandbox), file: FileState::Unsettled };
        Self { paths: paths.clone(), loaded: Mutex::new(loaded) }
    }

    /// As they were when they were last read.
    pub fn last(&self) -> Arc<SandboxSettings> {
        lock(&self.loaded).settings.clone()
    }

    /// Whether `last` still holds. Costs one `stat`.
    pub fn are_current(&self) -> bool {
        let file = self.file_state();
        file != FileState::Unsettled && file == lock(&self.loaded).file
    }

    /// Blocks.
    pub fn refresh(&self) -> Result<Arc<SandboxSettings>> {
        if self.are_current() {
            return Ok(self.last());
        }
        let file = self.file_state();
        let Access { read, write, variables, .. } = Access::load(&self.paths).context(
            "Nothing was run, because the settings have a fault that the user must mend",
        )?;
        let settings =
            Arc::new(SandboxSettings { read, write, variables, ..(*self.last()).clone() });
        *lock(&self.loaded) = Loaded { settings: settings.clone(), file };
        Ok(settings)
    }

    fn file_state(&self) -> FileState {
        match self.paths.config_file().metadata().as_ref().map(Stamp::of) {
            Ok(stamp) if stamp.is_settled_at(Timestamp::now()) => FileState::Settled(stamp),
            Ok(_) => FileState::Unsettled,
            Err(_) => FileState::Absent,
        }
    }
}
