//! An owner's hold on a project, and the terms on which its threads work there.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::posting::Posting;
use super::services::Services;
use crate::config::{Approver, Rules};
use crate::history::Workspace;
use crate::sandbox::{self, Confinement, SandboxSettings};
use crate::store::{Store, private_dir};
use crate::tasks::{blocking, lock};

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
    /// Whether the owner shows requests to a person as they come.
    pub watched: Option<bool>,
}

#[derive(Debug)]
pub struct Claim {
    pub terms: Terms,
    pub workspace: Arc<Workspace>,
    posting: Mutex<Arc<Posting>>,
    /// The folder for the project's package caches.
    cache: PathBuf,
    /// A shared lock, which keeps the project's caches from being pruned.
    _in_use: File,
}

impl Terms {
    pub fn or(self, earlier: &Self) -> Self {
        Self {
            permissions: self.permissions.or_else(|| earlier.permissions.clone()),
            env: self.env.or_else(|| earlier.env.clone()),
            approver: self.approver.or(earlier.approver),
            watched: self.watched.or(earlier.watched),
        }
    }

    fn posting(
        &self,
        root: &Path,
        sandbox: &SandboxSettings,
        cache: &Path,
    ) -> Result<Arc<Posting>> {
        let servers_own = || sandbox::toolchain_variables(&sandbox.variables);
        let variables = self.env.clone().unwrap_or_else(servers_own);
        let confinement = Confinement::new(root, sandbox, variables, cache.to_owned())?;
        Ok(Arc::new(Posting { confinement, rules: self.permissions.clone().unwrap_or_default() }))
    }
}

impl Claim {
    /// `root` has passed `Settings::check_root`.
    pub fn open(services: &Services, root: &Path, terms: Terms) -> Result<Arc<Self>> {
        let digest = Sha256::digest(root.as_os_str().as_encoded_bytes());
        let folder = projects(&services.store).join(hex::encode(&digest[..12]));
        private_dir(&folder)?;
        let in_use = File::open(&folder)?;
        in_use.lock_shared()?;
        in_use.set_modified(SystemTime::now())?;

        let cache = folder.join("cache");
        let posting = terms.posting(root, &services.grants.last(), &cache)?;
        crate::history::recover_abandoned(&services.store)?;
        let workspace = Arc::new(Workspace::open(&services.store, services.instance.id(), root)?);
        let posting = Mutex::new(posting);
        Ok(Arc::new(Self { terms, workspace, posting, cache, _in_use: in_use }))
    }

    /// What a call is to run under now. It is made anew once the grants have changed, or another
    /// folder has taken the place of a granted one.
    pub(super) async fn posting(
        self: &Arc<Self>,
        services: &Arc<Services>,
    ) -> Result<Arc<Posting>> {
        let last = self.last_posting();
        if services.grants.are_current() && last.holds_under(&services.grants.last()) {
            return Ok(last);
        }
        let claim = self.clone();
        let services = services.clone();
        blocking(move || claim.renew_posting(&*services.grants.refresh()?)).await
    }

    /// It may be out of date.
    pub(super) fn last_posting(&self) -> Arc<Posting> {
        lock(&self.posting).clone()
    }

    fn renew_posting(&self, sandbox: &SandboxSettings) -> Result<Arc<Posting>> {
        let last = self.last_posting();
        if last.holds_under(sandbox) {
            return Ok(last);
        }
        let renewed = self.terms.posting(self.root(), sandbox, &self.cache)?;
        let mut posting = lock(&self.posting);
        // Of calls that renew it at once, the first decides, so that they share one sandbox.
        if Arc::ptr_eq(&posting, &last) {
            *posting = renewed;
        }
        Ok(posting.clone())
    }

    pub fn root(&self) -> &Path {
        self.workspace.root()
    }

    /// Whether a person has allowed this beforehand. May block briefly.
    pub fn is_granted(&self, services: &Services, permission: &str, pattern: &str) -> bool {
        let settings = &services.settings;
        let is_host = || settings.access.hosts.iter().any(|host| host.covers(pattern));
        (permission == "network" && is_host())
            || settings.permissions.allow_exactly(permission, pattern)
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
            sandbox::remove_tree(&path.join("cache"));
            // Whatever else is there is the user's, such as the quarantine of release 0.1.0.
            let _ = std::fs::remove_dir(&path);
        }
    }
    Ok(())
}
