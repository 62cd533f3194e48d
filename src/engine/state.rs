//! The engine's state, and how it gives a turn a thread.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::housekeeping::prune_periodically;
use super::ledger::UsedTurns;
use super::registry::{OwnedThread, Registry};
use crate::refusal::Refusal;
use crate::scope::Id;
use crate::tasks::lock;
use crate::thread::{Claim, Mode, Services, Thread, Turn};

/// The next spare starts once the thread that took the last one has had the machine to itself.
const SPARE_DELAY: Duration = Duration::from_millis(250);

#[derive(Debug)]
pub struct Engine {
    pub services: Arc<Services>,
    /// Cancelled when the server should exit.
    pub stopping: CancellationToken,
    pub(super) registry: Mutex<Registry>,
    /// Only the shared daemon takes turns.
    pub(super) used_turns: Option<UsedTurns>,
}

impl Engine {
    pub fn new(services: Arc<Services>) -> anyhow::Result<Arc<Self>> {
        let used_turns = match services.mode {
            Mode::Shared => Some(UsedTurns::open(&services.settings.paths.state)?),
            Mode::Standalone => None,
        };
        tokio::spawn(prune_periodically(services.store.clone()));
        let registry = Mutex::new(Registry::new());
        Ok(Arc::new(Self { services, stopping: CancellationToken::new(), registry, used_turns }))
    }

    pub(super) fn open_turn(
        &self,
        registry: &mut Registry,
        owner_id: &Id,
        claim: &Arc<Claim>,
        turn: Turn,
    ) {
        let _span = turn.scope.span().entered();
        let key = (turn.scope.env_id.clone(), turn.scope.thread_id.clone());
        let thread = match registry.threads.get(&key) {
            Some(owned) => owned.thread.clone(),
            None => {
                registry.take_spare(claim).unwrap_or_else(|| Thread::new(&self.services, claim))
            }
        };
        thread.begin(claim, turn);
        registry.threads.insert(key, OwnedThread { owner_id: owner_id.clone(), thread });
        registry.make_room(&self.services.settings.limits);
        tracing::info!("turn began");
    }

    pub(super) fn add_spare_soon(self: &Arc<Self>, owner_id: &Id) {
        let engine = self.clone();
        let owner_id = owner_id.clone();
        tokio::spawn(async move {
            tokio::time::sleep(SPARE_DELAY).await;
            engine.add_spare(&mut lock(&engine.registry), &owner_id);
        });
    }

    pub(super) fn add_spare(&self, registry: &mut Registry, owner_id: &Id) {
        let Some(owner) = registry.owners.get(owner_id) else { return };
        let claim = owner.claim.clone();
        let spare = match registry.take_spare(&claim) {
            Some(spare) => spare,
            None if registry.make_room_for_spare(&self.services.settings.limits) => {
                Thread::new(&self.services, &claim)
            }
            None => return,
        };
        spare.stand_by();
        registry.spares.push(spare);
    }

    pub(super) fn require_shared(&self) -> Result<&UsedTurns, Refusal> {
        let alone = || conflict("this server has one fixed project; use the daemon");
        self.used_turns.as_ref().ok_or_else(alone)
    }
}

pub(super) fn conflict(advice: &str) -> Refusal {
    Refusal::Conflict(advice.to_owned())
}
