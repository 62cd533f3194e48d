//! Claims and turns: the operations of `/control`, and the routing of `/mcp`.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio_util::sync::CancellationToken;

use super::registry::{Held, Owner, Registry};
use crate::history::STANDALONE_TURN;
use crate::refusal::Refusal;
use crate::scope::{Id, Scope};
use crate::tasks::{blocking, lock};
use crate::thread::claim::Claim;
use crate::thread::driver::CANCEL_GRACE;
use crate::thread::handle::Turn;
use crate::thread::ledger::Turns;
use crate::thread::{Events, Job, Services, Terms, Thread, ledger};

const SWEEP_INTERVAL: Duration = Duration::from_millis(250);
/// The next spare starts once the thread that took the last one has had the machine to itself.
const SPARE_DELAY: Duration = Duration::from_millis(250);

#[derive(Debug)]
pub struct Engine {
    pub services: Arc<Services>,
    /// Cancelled when the server should exit.
    pub stopping: CancellationToken,
    pub registry: Mutex<Registry>,
}

/// Keeps an owner's claim from expiring while a control call is held.
#[derive(Debug)]
pub struct Lease {
    pub events: Arc<Events>,
    engine: Arc<Engine>,
    owner_id: Id,
    _call: Arc<()>,
}

impl Engine {
    pub fn new(services: Arc<Services>) -> Arc<Self> {
        Arc::new(Self {
            services,
            stopping: CancellationToken::new(),
            registry: Mutex::new(Registry::new()),
        })
    }

    /// Standalone mode: claims the root for good, and opens the one turn.
    pub fn serve_alone(&self, root: &Path) -> anyhow::Result<Scope> {
        let (owner_id, env_id, thread_id) =
            (Id::fixed("standalone"), Id::fixed("standalone"), Id::mint("thread"));
        let scope =
            Scope { env_id: env_id.clone(), thread_id, turn_id: Id::fixed(STANDALONE_TURN) };
        let claim = Claim::open(&self.services, root, Terms::default())?;
        let mut registry = lock(&self.registry);
        registry.owners.insert(owner_id.clone(), self.new_owner(env_id, claim.clone()));
        self.open_turn(
            &mut registry,
            &owner_id,
            &claim,
            Turn { scope: scope.clone(), events: None },
        )?;
        Ok(scope)
    }

    /// Takes or renews a claim. New terms hold from each thread's next turn.
    pub async fn claim(
        self: &Arc<Self>,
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
            registry.owner(&owner_id, None).ok().map(|owner| owner.claim.clone())
        };
        let (services, root, environment) =
            (self.services.clone(), root.to_owned(), env_id.clone());
        let claim = blocking(move || {
            let root = services.settings.check_root(&root)?;
            if !ledger::bind(&services.store, &environment, &root)? {
                return Err(Refusal::Conflict(
                    "this env_id is bound to another root; use a new env_id".to_owned(),
                ));
            }
            let Some(earlier) = earlier else { return Ok(Claim::open(&services, &root, terms)?) };
            let terms = terms.or(&earlier.terms);
            Ok(if terms == earlier.terms { earlier } else { Claim::open(&services, &root, terms)? })
        })
        .await?;

        let mut registry = lock(&self.registry);
        registry.admit_owner(&owner_id, &env_id, limits)?;
        if let Ok(owner) = registry.owner(&owner_id, None) {
            owner.claim = claim;
            return Ok(());
        }
        tracing::info!(env = %env_id, owner = %owner_id, root = ?claim.root(), "claimed");
        registry.owners.insert(owner_id.clone(), self.new_owner(env_id, claim));
        self.add_spare(&mut registry, &owner_id);
        Ok(())
    }

    /// Opens a turn. Its jobs' events go to `events`, or else to the owner's queue. Repeating an open turn is harmless.
    pub fn begin(
        self: &Arc<Self>,
        owner_id: &Id,
        scope: Scope,
        events: Option<Arc<Events>>,
    ) -> Result<(), Refusal> {
        let turns = self.require_shared()?;
        let mut registry = lock(&self.registry);
        let owner = registry.owner(owner_id, Some(&scope.env_id))?;
        let (claim, events) =
            (owner.claim.clone(), Some(events.unwrap_or_else(|| owner.events.clone())));
        let key = (scope.env_id.clone(), scope.thread_id.clone());
        if let Some((held, open)) =
            registry.threads.get(&key).and_then(|held| Some((held, held.thread.open_turn()?)))
        {
            if held.owner_id == *owner_id && open == scope {
                return Ok(());
            }
            return Err(Refusal::Conflict(
                "this thread is busy with another turn; end or fence that first".to_owned(),
            ));
        }
        registry.admit_turn(&key, &self.services.settings.limits)?;
        if !turns.spend(&scope)? {
            return Err(Refusal::Conflict(
                "this turn_id has been used, and cannot be reopened; use a new one".to_owned(),
            ));
        }
        self.open_turn(&mut registry, owner_id, &claim, Turn { scope, events })?;

        let (engine, owner_id) = (self.clone(), owner_id.clone());
        tokio::spawn(async move {
            tokio::time::sleep(SPARE_DELAY).await;
            engine.add_spare(&mut lock(&engine.registry), &owner_id);
        });
        Ok(())
    }

    /// Ends `turn_id`, or without one whichever turn is open, and waits for its jobs. Returns whether a turn was open.
    ///
    /// A `turn_id` counts as used from here on, so a `begin` that was overtaken by its `end` opens nothing.
    pub async fn end(
        &self,
        owner_id: &Id,
        env_id: &Id,
        thread_id: &Id,
        turn_id: Option<&Id>,
    ) -> Result<bool, Refusal> {
        let turns = self.require_shared()?;
        let (ended, cancelled) = {
            let mut registry = lock(&self.registry);
            registry.owner(owner_id, Some(env_id))?;
            let held = registry.threads.get(&(env_id.clone(), thread_id.clone()));
            let open = held.and_then(|held| held.thread.open_turn());
            if open.is_some() && held.is_some_and(|held| held.owner_id != *owner_id) {
                return Err(Refusal::Conflict(
                    "another owner is using this thread; only it can end the turn".to_owned(),
                ));
            }
            let ends = open
                .as_ref()
                .is_some_and(|open| turn_id.is_none_or(|turn_id| *turn_id == open.turn_id));
            if let Some(turn_id) = turn_id.filter(|_| !ends) {
                turns.spend(&Scope {
                    env_id: env_id.clone(),
                    thread_id: thread_id.clone(),
                    turn_id: turn_id.clone(),
                })?;
            }
            // A repeat after a lost reply waits too, or the next turn could start on a worker that is about to be killed.
            let thread = held.map(|held| &held.thread).filter(|_| ends || open.is_none());
            (ends, thread.map(|thread| thread.end("its turn ended")).unwrap_or_default())
        };
        settled(&cancelled).await;
        Ok(ended)
    }

    /// Drops the claim, and waits until its threads' processes are gone.
    pub async fn release(&self, owner_id: &Id) -> Result<(), Refusal> {
        self.require_shared()?;
        let stopping = lock(&self.registry).release(owner_id, "its owner left");
        join_all(stopping.iter().map(CancellationToken::cancelled)).await;
        Ok(())
    }

    pub fn lease(self: &Arc<Self>, owner_id: &Id) -> Result<Lease, Refusal> {
        let mut registry = lock(&self.registry);
        let Owner { events, calls, .. } = registry.owner(owner_id, None)?;
        Ok(Lease {
            events: events.clone(),
            engine: self.clone(),
            owner_id: owner_id.clone(),
            _call: calls.clone(),
        })
    }

    /// The thread of a turn that is open or has ended lately. The refusal is the same whichever id is wrong.
    pub fn thread(&self, scope: &Scope) -> Result<Arc<Thread>, Refusal> {
        let registry = lock(&self.registry);
        let held = registry.threads.get(&(scope.env_id.clone(), scope.thread_id.clone()));
        held.filter(|held| held.thread.knows(&scope.turn_id)).map(|held| held.thread.clone()).ok_or_else(|| {
            let advice = "No turn has this env_id, thread_id and turn_id. Copy all three exactly from the user's latest \
                          message. If that fails, ask the user to send a new message or to run `notioncode attach` again.";
            Refusal::Unknown(advice.to_owned())
        })
    }

    /// Asks the server to exit. Without `force`, refused while any claim is held.
    pub fn shut_down(&self, force: bool) -> Result<(), Refusal> {
        let mut registry = lock(&self.registry);
        if !force && !registry.owners.is_empty() {
            let claims = registry.owners.len();
            return Err(Refusal::Conflict(format!(
                "{claims} claim(s) are still held; release them, or stop with --force"
            )));
        }
        registry.closed = true;
        self.stopping.cancel();
        Ok(())
    }

    /// The shared daemon's housekeeping. It asks for the exit once nothing has been claimed for `idle_exit`.
    pub async fn keep_house(&self, idle_exit: Option<Duration>) {
        let mut first = true;
        while self.stopping.run_until_cancelled(tokio::time::sleep(SWEEP_INTERVAL)).await.is_some()
        {
            // What a busy database kept from being written is tried again next time.
            let _ = self.services.turns.as_ref().map(Turns::write);
            let mut registry = lock(&self.registry);
            registry.sweep(&self.services.settings.limits);
            first &= registry.owners.is_empty();
            // However short the limit, whoever started the daemon needs a moment to claim it.
            let limit = idle_exit
                .map(|limit| if first { limit.max(Duration::from_secs(2)) } else { limit });
            if registry.owners.is_empty()
                && limit.is_some_and(|limit| registry.unclaimed_since.elapsed() >= limit)
            {
                tracing::info!("nothing claims the daemon");
                registry.closed = true;
                self.stopping.cancel();
            }
        }
    }

    /// Cancels every job, stops every worker, and returns when all are gone.
    pub async fn close(&self) {
        {
            let mut registry = lock(&self.registry);
            registry.closed = true;
            for owner_id in registry.owners.keys().cloned().collect::<Vec<_>>() {
                registry.release(&owner_id, "the server is shutting down");
            }
        }
        self.stopping.cancel();
        self.services.settle().await;
    }

    fn new_owner(&self, env_id: Id, claim: Arc<Claim>) -> Owner {
        let events = Events::new(&self.services.settings.limits);
        Owner { env_id, claim, events, renewed: Instant::now(), calls: Arc::default() }
    }

    fn open_turn(
        &self,
        registry: &mut Registry,
        owner_id: &Id,
        claim: &Arc<Claim>,
        turn: Turn,
    ) -> anyhow::Result<()> {
        let _span = turn.scope.span().entered();
        let key = (turn.scope.env_id.clone(), turn.scope.thread_id.clone());
        let known = registry.threads.get(&key).map(|held| held.thread.clone());
        let thread = known
            .or_else(|| registry.take_spare(claim))
            .map_or_else(|| Thread::new(&self.services, claim), Ok)?;
        thread.begin(claim, turn);
        registry.threads.insert(key, Held { owner_id: owner_id.clone(), thread: thread.clone() });
        registry.make_room(&self.services.settings.limits);
        thread.warm();
        tracing::info!("turn began");
        Ok(())
    }

    fn add_spare(&self, registry: &mut Registry, owner_id: &Id) {
        let limits = &self.services.settings.limits;
        let Some(claim) = registry.owners.get(owner_id).map(|owner| owner.claim.clone()) else {
            return;
        };
        if let Some(spare) = registry.take_spare(&claim) {
            spare.touch();
            return registry.spares.push(spare);
        }
        if !registry.spares.is_empty() && registry.spares.len() >= limits.spares {
            registry.spares.remove(0).close("its place was needed");
        }
        if limits.spares > 0
            && registry.places_taken() < limits.workers
            && let Ok(spare) = Thread::new(&self.services, &claim)
        {
            spare.warm();
            registry.spares.push(spare);
        }
    }

    fn require_shared(&self) -> Result<&Turns, Refusal> {
        let alone =
            || Refusal::Conflict("this server has one fixed project; use the daemon".to_owned());
        self.services.turns.as_ref().ok_or_else(alone)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let _ = lock(&self.engine.registry).owner(&self.owner_id, None);
    }
}

async fn settled(jobs: &[Arc<Job>]) {
    join_all(jobs.iter().map(|job| job.settled(CANCEL_GRACE * 2))).await;
}
