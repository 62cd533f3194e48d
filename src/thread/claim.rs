//! An owner's hold on a project, and the terms on which its threads work there.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::Services;
use crate::config::{Approver, Rules};
use crate::history::Workspace;
use crate::sandbox::{self, Project, Shield};
use crate::store::{Store, private_dir};
use crate::tasks::lock;

/// The package caches of a project that nobody has claimed for this long are removed.
const CACHE_AGE: Duration = Duration::from_secs(30 * 24 * 3600);

/// On a renewal, what is left out stays as it was.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Terms {
    pub permissions: Option<Rules>,
    /// Toolchain variables. Without them, the server's own are used.
    pub env: Option<BTreeMap<String, String>>,
    /// Can only be stricter than the server's setting.
    pub approver: Option<Approver>,
}

#[derive(Debug)]
pub struct Claim {
    pub terms: Terms,
    pub project: Project,
    pub workspace: Workspace,
    pub shield: Arc<Shield>,
    /// A shared lock, which keeps the project's caches from being pruned.
    _in_use: File,
}

impl Terms {
    pub fn or(self, earlier: &Self) -> Self {
        Self {
            permissions: self.permissions.or_else(|| earlier.permissions.clone()),
            env: self.env.or_else(|| earlier.env.clone()),
            approver: self.approver.or(earlier.approver),
        }
    }
}

impl Claim {
    /// `root` has passed `Settings::check_root`.
    pub fn open(services: &Services, root: &Path, terms: Terms) -> Result<Arc<Self>> {
        let folder = projects(&services.store)
            .join(hex::encode(&Sha256::digest(root.as_os_str().as_encoded_bytes())[..12]));
        private_dir(&folder)?;
        let in_use = File::open(&folder)?;
        in_use.lock_shared()?;
        in_use.set_modified(SystemTime::now())?;

        let variables = terms
            .env
            .clone()
            .unwrap_or_else(|| sandbox::toolchain_variables(&services.sandbox.variables));
        let project = Project::new(root, &services.sandbox, variables, folder.join("cache"))?;
        let mut shields = lock(&services.shields);
        shields.retain(|_, shield| shield.strong_count() > 0);
        let shared = shields.get(root).and_then(|shield| shield.upgrade());
        let shield =
            shared.unwrap_or_else(|| Arc::new(Shield::new(&project, folder.join("quarantine"))));
        shields.insert(root.to_owned(), Arc::downgrade(&shield));
        crate::history::recover_abandoned(&services.store)?;
        let workspace = Workspace::open(&services.store, services.instance.id(), root)?;
        Ok(Arc::new(Self { terms, project, workspace, shield, _in_use: in_use }))
    }

    pub fn root(&self) -> &Path {
        self.workspace.root()
    }

    pub fn approver(&self, services: &Services) -> Approver {
        self.terms.approver.unwrap_or(Approver::Client).max(services.settings.approver)
    }
}

fn projects(store: &Store) -> PathBuf {
    store.dir().join("projects")
}

pub fn prune_caches(store: &Store) -> Result<()> {
    for entry in std::fs::read_dir(projects(store)).into_iter().flatten() {
        let path = entry?.path();
        let folder = File::open(&path)?;
        if folder.metadata()?.modified()?.elapsed().is_ok_and(|age| age > CACHE_AGE)
            && folder.try_lock().is_ok()
        {
            sandbox::remove_tree(&path);
        }
    }
    Ok(())
}
