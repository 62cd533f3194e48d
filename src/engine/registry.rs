//! The tables of owners, threads and spares, and the limits on them.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::config::Limits;
use crate::refusal::Refusal;
use crate::scope::Id;
use crate::thread::{Claim, Events, Thread};

/// Threads without a worker cost little, but not nothing. Past this many, the longest idle is
/// forgotten early.
const MAX_THREADS: usize = 1024;
/// A project that has begun no thread for this long is not worth a warm worker.
const SPARE_LIFE: Duration = Duration::from_secs(300);
const PLACE_NEEDED: &str = "its place was needed";

/// An `env_id` and a `thread_id`.
pub type ThreadKey = (Id, Id);

#[derive(Debug)]
pub struct Registry {
    pub owners: HashMap<Id, Owner>,
    pub threads: HashMap<ThreadKey, OwnedThread>,
    /// Roots that are served, though nothing claims them while their chats are idle.
    pub resting_roots: Vec<PathBuf>,
    /// Oldest first.
    pub spares: Vec<Arc<Thread>>,
    /// When the last claim went.
    pub unclaimed_since: Instant,
    pub closed: bool,
}

#[derive(Debug)]
pub struct Owner {
    pub env_id: Id,
    pub claim: Arc<Claim>,
    pub events: Arc<Events>,
    /// The monotonic clock stands still while the machine sleeps, and so does the lease.
    pub renewed: Instant,
    /// A clone lives in each control call that is being held.
    pub calls: Arc<()>,
}

#[derive(Debug)]
pub struct OwnedThread {
    pub owner_id: Id,
    pub thread: Arc<Thread>,
}

impl Registry {
    pub fn new() -> Self {
        Self {
            owners: HashMap::new(),
            threads: HashMap::new(),
            resting_roots: Vec::new(),
            spares: Vec::new(),
            unclaimed_since: Instant::now(),
            closed: false,
        }
    }

    /// Renews the lease of an owner, who must hold `env_id` if that is given.
    pub fn renew(&mut self, owner_id: &Id, env_id: Option<&Id>) -> Result<&mut Owner, Refusal> {
        let holds = |owner: &&mut Owner| env_id.is_none_or(|env_id| owner.env_id == *env_id);
        let Some(owner) = self.owners.get_mut(owner_id).filter(holds) else {
            let advice = "this owner holds no claim there, or its lease has expired; claim again";
            return Err(Refusal::Unknown(advice.to_owned()));
        };
        owner.renewed = Instant::now();
        Ok(owner)
    }

    pub fn admit_owner(&self, owner_id: &Id, env_id: &Id, limits: &Limits) -> Result<(), Refusal> {
        let conflict = |advice: &str| Err(Refusal::Conflict(advice.to_owned()));
        let full = |what, limit, setting| {
            Err(Refusal::Limit(format!(
                "the daemon is at its limit of {limit} {what}; release one, or raise {setting}"
            )))
        };
        let environments: HashSet<_> = self.owners.values().map(|owner| &owner.env_id).collect();
        match self.owners.get(owner_id) {
            _ if self.closed => conflict("the daemon is shutting down; start another"),
            Some(owner) if owner.env_id == *env_id => Ok(()),
            Some(_) => {
                conflict("this owner holds another env_id; release it, or use a new owner_id")
            }
            None if self.owners.len() >= limits.owners => {
                full("owners", limits.owners, "OPENCODE_MCP_MAX_OWNERS")
            }
            None if !environments.contains(env_id) && environments.len() >= limits.environments => {
                full("environments", limits.environments, "OPENCODE_MCP_MAX_ENVIRONMENTS")
            }
            None => Ok(()),
        }
    }

    /// A thread with an open turn or a process has a right to a worker, so there can be no more of
    /// them than workers.
    pub fn admit_turn(&self, key: &ThreadKey, limits: &Limits) -> Result<(), Refusal> {
        let others = self.threads.iter().filter(|(other, _)| *other != key);
        if others.filter(|(_, owned)| owned.thread.is_busy()).count() < limits.workers {
            return Ok(());
        }
        Err(Refusal::Limit(format!(
            "the daemon is at its limit of {} active threads; end a turn, or raise \
             OPENCODE_MCP_MAX_THREADS",
            limits.workers
        )))
    }

    /// Stops idle workers, spares first, until every busy thread can have one within the limit.
    pub fn make_room(&mut self, limits: &Limits) {
        let excess = self.places_taken().saturating_sub(limits.workers);
        let spares = excess.min(self.spares.len());
        for spare in self.spares.drain(..spares) {
            spare.close(PLACE_NEEDED);
        }
        let has_idle_worker = |thread: &&Arc<Thread>| !thread.is_busy() && thread.has_worker();
        let mut idle: Vec<_> = self.all_threads().filter(has_idle_worker).collect();
        idle.sort_by_cached_key(|thread| Reverse(thread.idle_for()));
        for thread in idle.into_iter().take(excess - spares) {
            thread.release_worker();
        }
        if self.threads.len() > MAX_THREADS {
            let idle = self.threads.iter().filter(|(_, owned)| !owned.thread.is_busy());
            let longest_idle = idle.max_by_key(|(_, owned)| owned.thread.idle_for());
            let forgotten = longest_idle.map(|(key, _)| key.clone());
            self.close_threads("it was forgotten", |key, _| Some(key) == forgotten.as_ref());
        }
    }

    /// Whether a new spare fits, once the oldest has gone if there are too many.
    pub fn make_room_for_spare(&mut self, limits: &Limits) -> bool {
        if !self.spares.is_empty() && self.spares.len() >= limits.spares {
            self.spares.remove(0).close(PLACE_NEEDED);
        }
        limits.spares > 0 && self.places_taken() < limits.workers
    }

    pub fn take_spare(&mut self, claim: &Arc<Claim>) -> Option<Arc<Thread>> {
        let fits = |spare: &Arc<Thread>| Arc::ptr_eq(&spare.claim(), claim) && spare.has_worker();
        let index = self.spares.iter().position(fits)?;
        Some(self.spares.remove(index))
    }

    /// Returns the threads that it has closed.
    pub fn release(&mut self, owner_id: &Id, reason: &'static str) -> Vec<Arc<Thread>> {
        let Some(owner) = self.owners.remove(owner_id) else { return Vec::new() };
        tracing::info!(env = %owner.env_id, owner = %owner_id, "claim ended: {reason}");
        owner.events.close();
        self.unclaimed_since = Instant::now();
        let mut closed = self.close_threads(reason, |_, owned| owned.owner_id == *owner_id);
        closed.extend(self.close_useless_spares(reason));
        closed
    }

    /// Expires leases, and forgets idle threads.
    pub fn sweep(&mut self, limits: &Limits) {
        let has_expired = |owner: &Owner| {
            owner.renewed.elapsed() >= limits.lease && Arc::strong_count(&owner.calls) == 1
        };
        let expired = self.owners.iter().filter(|(_, owner)| has_expired(owner));
        let expired: Vec<_> = expired.map(|(owner_id, _)| owner_id.clone()).collect();
        for owner_id in expired {
            self.release(&owner_id, "its owner's lease expired");
        }
        self.close_threads("it was idle", |_, OwnedThread { thread, .. }| {
            !thread.is_busy() && thread.idle_for() >= Some(limits.thread_idle)
        });
        self.close_useless_spares("it was not needed");
    }

    pub fn all_threads(&self) -> impl Iterator<Item = &Arc<Thread>> {
        self.threads.values().map(|owned| &owned.thread)
    }

    fn places_taken(&self) -> usize {
        let threads = self.all_threads().filter(|thread| thread.is_busy() || thread.has_worker());
        self.spares.len() + threads.count()
    }

    fn close_threads(
        &mut self,
        reason: &'static str,
        pick: impl Fn(&ThreadKey, &OwnedThread) -> bool,
    ) -> Vec<Arc<Thread>> {
        let picked = self.threads.extract_if(|key, owned| pick(key, owned));
        close_all(picked.map(|(_, owned)| owned.thread).collect(), reason)
    }

    /// Those that are old, dead, or made for terms that no owner has any more.
    fn close_useless_spares(&mut self, reason: &'static str) -> Vec<Arc<Thread>> {
        let is_claimed = |spare: &Thread| {
            self.owners.values().any(|owner| Arc::ptr_eq(&owner.claim, &spare.claim()))
        };
        let is_useless = |spare: &mut Arc<Thread>| {
            !is_claimed(spare) || !spare.has_worker() || spare.idle_for() > Some(SPARE_LIFE)
        };
        close_all(self.spares.extract_if(.., is_useless).collect(), reason)
    }
}

fn close_all(threads: Vec<Arc<Thread>>, reason: &'static str) -> Vec<Arc<Thread>> {
    for thread in &threads {
        thread.close(reason);
    }
    threads
}
