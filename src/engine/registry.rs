//! The tables of owners, threads and spares, and the limits on them.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

use crate::config::Limits;
use crate::refusal::Refusal;
use crate::scope::Id;
use crate::thread::claim::Claim;
use crate::thread::{Events, Thread};

/// Threads without a worker cost little, but not nothing. Past this many, the longest idle is forgotten early.
const MAX_THREADS: usize = 1024;
/// A project that has begun no thread for this long is not worth a warm worker.
const SPARE_LIFE: Duration = Duration::from_secs(300);

#[derive(Debug)]
pub struct Registry {
    pub owners: HashMap<Id, Owner>,
    /// By `env_id` and `thread_id`.
    pub threads: HashMap<(Id, Id), Held>,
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
pub struct Held {
    pub owner_id: Id,
    pub thread: Arc<Thread>,
}

impl Registry {
    pub fn new() -> Self {
        let (owners, threads, spares) = Default::default();
        Self { owners, threads, spares, unclaimed_since: Instant::now(), closed: false }
    }

    /// Renews the owner's lease.
    pub fn owner(&mut self, owner_id: &Id, env_id: Option<&Id>) -> Result<&mut Owner, Refusal> {
        let owner = self
            .owners
            .get_mut(owner_id)
            .filter(|owner| env_id.is_none_or(|env_id| owner.env_id == *env_id));
        let owner = owner.ok_or_else(|| {
            Refusal::Unknown(
                "this owner holds no claim there, or its lease has expired; claim again".to_owned(),
            )
        })?;
        owner.renewed = Instant::now();
        Ok(owner)
    }

    pub fn environments(&self) -> HashSet<&Id> {
        self.owners.values().map(|owner| &owner.env_id).collect()
    }

    pub fn admit_owner(&self, owner_id: &Id, env_id: &Id, limits: &Limits) -> Result<(), Refusal> {
        let full = |what, limit, setting| {
            Err(Refusal::Limit(format!(
                "the daemon is at its limit of {limit} {what}; release one, or raise {setting}"
            )))
        };
        let environments = self.environments();
        match self.owners.get(owner_id) {
            _ if self.closed => {
                Err(Refusal::Conflict("the daemon is shutting down; start another".to_owned()))
            }
            Some(owner) if owner.env_id == *env_id => Ok(()),
            Some(_) => Err(Refusal::Conflict(
                "this owner holds another env_id; release it, or use a new owner_id".to_owned(),
            )),
            None if self.owners.len() >= limits.owners => {
                full("owners", limits.owners, "OPENCODE_MCP_MAX_OWNERS")
            }
            None if !environments.contains(env_id) && environments.len() >= limits.environments => {
                full("environments", limits.environments, "OPENCODE_MCP_MAX_ENVIRONMENTS")
            }
            None => Ok(()),
        }
    }

    /// A thread with an open turn or a process has a right to a worker, so there can be no more of them than workers.
    pub fn admit_turn(&self, key: &(Id, Id), limits: &Limits) -> Result<(), Refusal> {
        let busy =
            self.threads.iter().filter(|(other, held)| *other != key && held.thread.is_busy());
        if busy.count() < limits.workers {
            return Ok(());
        }
        Err(Refusal::Limit(format!(
            "the daemon is at its limit of {} active threads; end a turn, or raise OPENCODE_MCP_MAX_THREADS",
            limits.workers
        )))
    }

    /// Stops idle workers, spares first, until every busy thread can have one within the limit.
    pub fn make_room(&mut self, limits: &Limits) {
        while self.places_taken() > limits.workers {
            if !self.spares.is_empty() {
                self.spares.remove(0).close("its place was needed");
                continue;
            }
            let idle =
                self.all_threads().filter(|thread| !thread.is_busy() && thread.worker().is_some());
            let Some(longest_idle) =
                idle.max_by_key(|thread| (thread.processes().is_empty(), thread.idle_for()))
            else {
                break;
            };
            longest_idle.stop_worker("its place was needed");
        }
        if self.threads.len() > MAX_THREADS {
            let idle = self.threads.iter().filter(|(_, held)| !held.thread.is_busy());
            let longest_idle =
                idle.max_by_key(|(_, held)| held.thread.idle_for()).map(|(key, _)| key.clone());
            self.close_threads("it was forgotten", |key, _| Some(key) == longest_idle.as_ref());
        }
    }

    pub fn places_taken(&self) -> usize {
        self.spares.len()
            + self
                .all_threads()
                .filter(|thread| thread.is_busy() || thread.worker().is_some())
                .count()
    }

    pub fn take_spare(&mut self, claim: &Arc<Claim>) -> Option<Arc<Thread>> {
        let fits =
            |spare: &Arc<Thread>| Arc::ptr_eq(&spare.claim(), claim) && spare.worker().is_some();
        self.spares.iter().position(fits).map(|index| self.spares.remove(index))
    }

    /// Returns what to wait for until the owner's processes are gone.
    pub fn release(&mut self, owner_id: &Id, reason: &'static str) -> Vec<CancellationToken> {
        let Some(owner) = self.owners.remove(owner_id) else { return Vec::new() };
        tracing::info!(env = %owner.env_id, owner = %owner_id, "claim ended: {reason}");
        owner.events.close();
        self.unclaimed_since = Instant::now();
        let mut stopping = self.close_threads(reason, |_, held| held.owner_id == *owner_id);
        stopping.extend(self.close_spares(reason));
        stopping
    }

    /// Expires leases, stops idle workers and forgets idle threads.
    pub fn sweep(&mut self, limits: &Limits) {
        let expired = |owner: &Owner| {
            owner.renewed.elapsed() >= limits.lease && Arc::strong_count(&owner.calls) == 1
        };
        let expired: Vec<_> = self
            .owners
            .iter()
            .filter(|(_, owner)| expired(owner))
            .map(|(id, _)| id.clone())
            .collect();
        for owner_id in expired {
            self.release(&owner_id, "its owner's lease expired");
        }
        self.close_threads("it was idle", |_, held| {
            !held.thread.is_busy() && held.thread.idle_for() >= limits.thread_idle
        });
        for thread in self.all_threads().filter(|thread| thread.worker().is_some()) {
            // The last output of a process that has ended is in the worker until it is read.
            let unread =
                if thread.processes().is_empty() { Duration::ZERO } else { limits.thread_idle };
            if thread.idle_for() >= limits.worker_idle.max(unread) {
                thread.stop_worker("it was idle");
            }
        }
        self.close_spares("it was not needed");
    }

    pub fn all_threads(&self) -> impl Iterator<Item = &Arc<Thread>> {
        self.threads.values().map(|held| &held.thread)
    }

    fn close_threads(
        &mut self,
        reason: &'static str,
        pick: impl Fn(&(Id, Id), &Held) -> bool,
    ) -> Vec<CancellationToken> {
        self.threads
            .extract_if(|key, held| pick(key, held))
            .filter_map(|(_, held)| held.thread.close(reason))
            .collect()
    }

    /// Those that are old, dead, or made for terms that no owner has any more.
    fn close_spares(&mut self, reason: &'static str) -> Vec<CancellationToken> {
        let claimed = |spare: &Thread| {
            self.owners.values().any(|owner| Arc::ptr_eq(&owner.claim, &spare.claim()))
        };
        let useless = |spare: &mut Arc<Thread>| {
            !claimed(spare) || spare.worker().is_none() || spare.idle_for() > SPARE_LIFE
        };
        self.spares.extract_if(.., useless).filter_map(|spare| spare.close(reason)).collect()
    }
}
