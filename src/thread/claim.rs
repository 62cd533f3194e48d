//! An owner's hold on a project, and the terms on which its threads work there.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::grants::{LiveSettings, sandbox_settings};
use super::posting::{Orders, Posting};
use super::services::Services;
use crate::config::{Approver, Given, ProjectSettings, Rules};
use crate::history::Workspace;
use crate::sandbox::{self, Confinement};
use crate::search::SearchIndex;
use crate::secrets::Secrets;
use crate::store::{Store, private_dir};
use crate::tasks::{blocking, lock};

/// The package caches of a project that nobody has claimed for this long are removed.
const CACHE_AGE: Duration = Duration::from_secs(30 * 24 * 3600);

/// On a renewal, what is left out stays as it was.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Terms {
    pub permissions: Option<Rules>,
    /// The user's variables, of which a sandbox gets only some. Without them, the server's own
    /// are used.
    pub env: Option<BTreeMap<String, String>>,
    /// Can only be stricter than the server's setting.
    pub approver: Option<Approver>,
    /// Whether the owner shows requests to a person as they come.
    pub watched: Option<bool>,
    /// What its starter's flags and environment set. They hold for this claim alone.
    pub settings: Option<Given>,
    /// The project whose settings and grants hold, if the root is a chat's worktree of it.
    #[serde(skip)]
    pub worktree_of: Option<PathBuf>,
}

#[derive(Debug)]
pub struct Claim {
    pub terms: Terms,
    pub workspace: Arc<Workspace>,
    pub secrets: Arc<Secrets>,
    pub index: Arc<SearchIndex>,
    live: LiveSettings,
    /// With the settings that it was last found to hold under.
    posting: Mutex<(Arc<Posting>, Arc<ProjectSettings>)>,
    /// The settings that the model has been told need a restart.
    told: Mutex<Vec<&'static str>>,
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
            settings: self.settings.or_else(|| earlier.settings.clone()),
            worktree_of: self.worktree_of,
        }
    }

    fn orders(&self, project: &ProjectSettings) -> Orders {
        Orders::new(project, self.permissions.clone().unwrap_or_default())
    }

    fn posting(
        &self,
        root: &Path,
        project: &ProjectSettings,
        cache: &Path,
    ) -> Result<Arc<Posting>> {
        let sandbox = sandbox_settings(&project.settings);
        sandbox.check()?;
        let mut variables = self.env.clone().unwrap_or_else(sandbox::user_variables);
        variables.extend(project.variables.clone());
        let confinement = Confinement::new(root, &sandbox, variables, cache.to_owned())?;
        Ok(Arc::new(Posting { confinement, orders: self.orders(project) }))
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
        let starter = terms.settings.clone().unwrap_or_default();
        let project = terms.worktree_of.as_deref().unwrap_or(root);
        let live = LiveSettings::load(&services.settings, project, root, starter)?;
        let posting = terms.posting(root, &live.last(), &cache)?;
        crate::history::recover_abandoned(&services.store)?;
        let workspace = Arc::new(Workspace::open(&services.store, services.instance.id(), root)?);
        let private = &posting.confinement.settings.private;
        let index = SearchIndex::of(root, private, services.settings.limits.thread_idle);
        let posting = Mutex::new((posting, live.last()));
        let told = Mutex::default();
        let secrets = Secrets::watch(root);
        for (path, text) in crate::history::old_secrets(&workspace)? {
            secrets.learn_version(&path, &text);
        }
        Ok(Arc::new(Self {
            terms,
            workspace,
            secrets,
            index,
            live,
            posting,
            told,
            cache,
            _in_use: in_use,
        }))
    }

    /// What a call is to run under now. It is made anew once the settings have changed, or another
    /// folder has taken the place of a granted one.
    pub(super) async fn posting(
        self: &Arc<Self>,
        services: &Arc<Services>,
    ) -> Result<Arc<Posting>> {
        let (last, checked) = lock(&self.posting).clone();
        let is_checked = self.live.are_current() && Arc::ptr_eq(&checked, &self.live.last());
        if is_checked && last.confinement.is_current() {
            return Ok(last);
        }
        let claim = self.clone();
        let services = services.clone();
        blocking(move || claim.renew_posting(&services)).await
    }

    /// It may be out of date.
    pub(super) fn last_posting(&self) -> Arc<Posting> {
        lock(&self.posting).0.clone()
    }

    fn renew_posting(&self, services: &Services) -> Result<Arc<Posting>> {
        let project = self.live.refresh(&services.settings).context(
            "Nothing was run, because the settings have a fault that the user must mend",
        )?;
        let sandbox = sandbox_settings(&project.settings);
        let orders = self.terms.orders(&project);
        let mut wanted = self.last_posting();
        if !wanted.holds_under(&sandbox, &orders) {
            wanted = self.terms.posting(self.root(), &project, &self.cache)?;
        }
        let mut held = lock(&self.posting);
        // Of calls that renew it at once, the first decides, so that they share one sandbox.
        if held.0.holds_under(&sandbox, &orders) {
            wanted = held.0.clone();
        }
        *held = (wanted.clone(), project);
        Ok(wanted)
    }

    /// As the files have them now, or as they last were if those have a fault. May block briefly.
    pub fn settings(&self, services: &Services) -> Arc<ProjectSettings> {
        self.live.refresh(&services.settings).unwrap_or_else(|_| self.live.last())
    }

    /// A line for the model, the first time that a change to the file cannot hold.
    pub(super) fn take_restart_notice(&self) -> Option<String> {
        let names = self.live.last().needs_restart.clone();
        let told = std::mem::replace(&mut *lock(&self.told), names.clone());
        (!names.is_empty() && names != told).then(|| {
            let names = names.join(", ");
            format!("Tell the user that their change to {names} needs a restart of notioncode.")
        })
    }

    pub fn root(&self) -> &Path {
        self.workspace.root()
    }

    /// Whether a person has allowed this beforehand. May block briefly.
    pub fn is_granted(&self, services: &Services, permission: &str, pattern: &str) -> bool {
        let project = self.live.refresh(&services.settings);
        project.is_ok_and(|project| project.is_granted(self.root(), permission, pattern))
    }

    pub fn approver(&self, services: &Services) -> Approver {
        let claimed = self.terms.approver.unwrap_or(Approver::Client);
        claimed.max(self.settings(services).settings.approver)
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
