//! A project's settings, which follow `config.toml` and the grants while the server runs.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use jiff::Timestamp;

use crate::config::{Given, GrantFile, ProjectSettings, Settings};
use crate::fs::{Stamp, resolve};
use crate::sandbox::SandboxSettings;
use crate::tasks::lock;

#[derive(Debug)]
pub struct LiveSettings {
    root: PathBuf,
    /// The root, or a worktree of it.
    folder: PathBuf,
    starter: Given,
    files: [PathBuf; 2],
    loaded: Mutex<Loaded>,
}

#[derive(Debug)]
struct Loaded {
    settings: Arc<ProjectSettings>,
    files: [FileState; 2],
}

#[derive(Debug, PartialEq)]
enum FileState {
    Absent,
    Settled(Stamp),
    /// It could change again and keep its stamp, so it has to be read again.
    Unsettled,
}

impl LiveSettings {
    /// Blocks.
    pub fn load(server: &Settings, root: &Path, folder: &Path, starter: Given) -> Result<Self> {
        let files = [server.paths.config_file(), GrantFile::in_state(&server.paths.state).path];
        let loaded = Loaded::read(&files, server, root, folder, &starter)?;
        Ok(Self {
            root: root.to_owned(),
            folder: folder.to_owned(),
            starter,
            files,
            loaded: Mutex::new(loaded),
        })
    }

    /// As they were when they were last read.
    pub fn last(&self) -> Arc<ProjectSettings> {
        lock(&self.loaded).settings.clone()
    }

    /// Whether `last` still holds. Costs two `stat`s.
    pub fn are_current(&self) -> bool {
        let files = self.files.each_ref().map(|path| FileState::of(path));
        !files.contains(&FileState::Unsettled) && files == lock(&self.loaded).files
    }

    /// Blocks if a file has changed.
    pub fn refresh(&self, server: &Settings) -> Result<Arc<ProjectSettings>> {
        if self.are_current() {
            return Ok(self.last());
        }
        let loaded = Loaded::read(&self.files, server, &self.root, &self.folder, &self.starter)?;
        let settings = loaded.settings.clone();
        *lock(&self.loaded) = loaded;
        Ok(settings)
    }
}

impl Loaded {
    fn read(
        files: &[PathBuf; 2],
        server: &Settings,
        root: &Path,
        folder: &Path,
        starter: &Given,
    ) -> Result<Self> {
        let files = files.each_ref().map(|path| FileState::of(path));
        Ok(Self {
            settings: Arc::new(ProjectSettings::load_for(server, root, folder, starter)?),
            files,
        })
    }
}

impl FileState {
    fn of(path: &Path) -> Self {
        match path.metadata().as_ref().map(Stamp::of) {
            Ok(stamp) if stamp.is_settled_at(Timestamp::now()) => Self::Settled(stamp),
            Ok(_) => Self::Unsettled,
            Err(_) => Self::Absent,
        }
    }
}

pub fn sandbox_settings(settings: &Settings) -> SandboxSettings {
    let Settings { access, paths, notion, .. } = settings;
    let private = [&paths.state, &paths.config, &notion.account_file];
    SandboxSettings {
        enabled: access.sandbox,
        max_abi: access.max_landlock_abi,
        bounds: access.bounds,
        network: access.network,
        read: access.read.clone(),
        write: access.write.clone(),
        variables: access.variables.clone(),
        private: private.into_iter().map(|path| resolve(path)).collect(),
    }
}
