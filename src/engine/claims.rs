//! Takes, renews and releases claims.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use futures_util::future::join_all;

use super::ledger;
use super::registry::Owner;
use super::state::{Engine, conflict};
use crate::config::needs_restart;
use crate::history::STANDALONE_TURN;
use crate::refusal::Refusal;
use crate::scope::{Id, Scope};
use crate::tasks::{blocking, lock};
use crate::thread::{Claim, Events, Services, Terms, Turn};

/// Keeps an owner's claim from expiring while a control call is held.
#[derive(Debug)]
pub struct Lease {
    pub events: Arc<Events>,
    engine: Arc<Engine>,
    owner_id: Id,
    _call: Arc<()>,
}

impl Engine {
    /// Standalone mode: claims the root for good, and opens the one turn.
    pub fn serve_alone(&self, root: &Path) -> anyhow::Result<Scope> {
        let owner_id = Id::fixed("standalone");
        let scope = Scope {
            env_id: owner_id.clone(),
            thread_id: Id::mint("thread"),
            turn_id: Id::fixed(STANDALONE_TURN),
        };
        let claim = Claim::open(&self.services, root, Terms::default())?;
        let owner = self.new_owner(scope.env_id.clone(), claim.clone());
        let mut registry = lock(&self.registry);
        registry.owners.insert(owner_id.clone(), owner);
        self.open_turn(
            &mut registry,
            &owner_id,
            &claim,
            Turn { scope: scope.clone(), events: None, is_chat: false, calls: None },
        );
        Ok(scope)
    }

    /// Takes or renews a claim. New terms hold from each thread's next turn.
    pub async fn claim(
        &self,
        owner_id: Id,
        env_id: Id,
        root: &Path,
        terms: Terms,
    ) -> Result<(), Refusal> {
        self.require_shared()?;
        if !root.is_absolute() {
            return Err(Refusal::Invalid("root must be an absolute path".to_owned()));
        }
        let limits = &self.services.settings.limits;
        let earlier = {
            let mut registry = lock(&self.registry);
            registry.admit_owner(&owner_id, &env_id, limits)?;
            registry.renew(&owner_id, None).ok().map(|owner| owner.claim.clone())
        };
        let wanted = WantedClaim { env_id: env_id.clone(), root: root.to_owned(), terms, earlier };
        let services = self.services.clone();
        let claim = blocking(move || wanted.open(&services)).await?;

        let mut registry = lock(&self.registry);
        registry.admit_owner(&owner_id, &env_id, limits)?;
        if let Ok(owner) = registry.renew(&owner_id, None) {
            owner.claim = claim;
            return Ok(());
        }
        tracing::info!(env = %env_id, owner = %owner_id, root = ?claim.root(), "claimed");
        registry.owners.insert(owner_id.clone(), self.new_owner(env_id, claim));
        self.add_spare(&mut registry, &owner_id);
        Ok(())
    }

    pub fn claim_of(&self, owner_id: &Id) -> Result<Arc<Claim>, Refusal> {
        Ok(lock(&self.registry).renew(owner_id, None)?.claim.clone())
    }

    /// Drops the claim, and waits until its threads' processes are gone.
    pub async fn release(&self, owner_id: &Id) -> Result<(), Refusal> {
        self.require_shared()?;
        let closed = lock(&self.registry).release(owner_id, "its owner left");
        join_all(closed.iter().map(|thread| thread.gone())).await;
        Ok(())
    }

    pub fn lease(self: &Arc<Self>, owner_id: &Id) -> Result<Lease, Refusal> {
        let mut registry = lock(&self.registry);
        let owner = registry.renew(owner_id, None)?;
        Ok(Lease {
            events: owner.events.clone(),
            engine: self.clone(),
            owner_id: owner_id.clone(),
            _call: owner.calls.clone(),
        })
    }

    fn new_owner(&self, env_id: Id, claim: Arc<Claim>) -> Owner {
        let events = Events::new(&self.services.settings.limits);
        Owner { env_id, claim, events, renewed: Instant::now(), calls: Arc::default() }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        // The lease runs from the end of the call, unless the claim has gone meanwhile.
        let _ = lock(&self.engine.registry).renew(&self.owner_id, None);
    }
}

struct WantedClaim {
    env_id: Id,
    root: PathBuf,
    terms: Terms,
    /// What its owner holds now.
    earlier: Option<Arc<Claim>>,
}

impl WantedClaim {
    /// Blocks.
    fn open(self, services: &Services) -> Result<Arc<Claim>, Refusal> {
        let root = services.settings.check_root(&self.root)?;
        if !ledger::bind(&services.store, &self.env_id, &root)? {
            return Err(conflict("this env_id is bound to another root; use a new env_id"));
        }
        let Some(earlier) = self.earlier else {
            let starter = self.terms.settings.clone().unwrap_or_default();
            let names = needs_restart(&services.settings, &starter)?.join(", ");
            if !names.is_empty() {
                return Err(Refusal::Conflict(format!(
                    "the daemon is running with another {names}, which cannot change while it \
                     runs; run `notioncode stop`, or put the setting back"
                )));
            }
            return Ok(Claim::open(services, &root, self.terms)?);
        };
        let terms = self.terms.or(&earlier.terms);
        Ok(if terms == earlier.terms { earlier } else { Claim::open(services, &root, terms)? })
    }
}
