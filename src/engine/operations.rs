//! Claims and turns: the operations of `/control`, and the routing of `/mcp`.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio_util::sync::CancellationToken;

use super::housekeeping::prune_periodically;
use super::ledger::{self, UsedTurns};
use super::registry::{OwnedThread, Owner, Registry};
use crate::config::needs_restart;
use crate::history::STANDALONE_TURN;
use crate::refusal::Refusal;
use crate::scope::{Id, Scope};
use crate::tasks::{blocking, lock};
use crate::thread::{Claim, Events, Mode, Services, Terms, Thread, Turn};

const SWEEP_INTERVAL: Duration = Duration::from_millis(250);
/// The next spare starts once the thread that took the last one has had the machine to itself.
const SPARE_DELAY: Duration = Duration::from_millis(250);
/// However short the idle limit, whoever started the daemon needs a moment to claim it.
const FIRST_CLAIM: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub struct Engine {
    pub services: Arc<Services>,
    /// Cancelled when the server should exit.
    pub stopping: CancellationToken,
    pub(super) registry: Mutex<Registry>,
    /// Only the shared daemon takes turns.
    used_turns: Option<UsedTurns>,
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
    pub fn new(services: Arc<Services>) -> anyhow::Result<Arc<Self>> {
        let used_turns = match services.mode {
            Mode::Shared => Some(UsedTurns::open(&services.settings.paths.state)?),
            Mode::Standalone => None,
        };
        tokio::spawn(prune_periodically(services.store.clone()));
        let registry = Mutex::new(Registry::new());
        Ok(Arc::new(Self { services, stopping: CancellationToken::new(), registry, used_turns }))
    }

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

    /// Opens a turn. A chat turn brings its own `events`; another's go to the owner's queue.
    /// Repeating an open turn is harmless.
    pub fn begin(
        self: &Arc<Self>,
        owner_id: &Id,
        scope: Scope,
        events: Option<Arc<Events>>,
    ) -> Result<(), Refusal> {
        let used_turns = self.require_shared()?;
        let mut registry = lock(&self.registry);
        let owner = registry.renew(owner_id, Some(&scope.env_id))?;
        let claim = owner.claim.clone();
        let is_chat = events.is_some();
        let events = events.unwrap_or_else(|| owner.events.clone());
        let key = (scope.env_id.clone(), scope.thread_id.clone());
        if let Some(owned) = registry.threads.get(&key)
            && let Some(open) = owned.thread.open_turn()
        {
            if owned.owner_id == *owner_id && open == scope {
                return Ok(());
            }
            return Err(conflict("this thread is busy with another turn; end or fence that first"));
        }
        registry.admit_turn(&key, &self.services.settings.limits)?;
        if !used_turns.spend(&scope)? {
            return Err(conflict(
                "this turn_id has been used, and cannot be reopened; use a new one",
            ));
        }
        self.open_turn(
            &mut registry,
            owner_id,
            &claim,
            Turn { scope, events: Some(events), is_chat, calls: None },
        );
        self.add_spare_soon(owner_id);
        Ok(())
    }

    /// Ends `turn_id`, or without one whichever turn is open, and waits for its jobs. Returns
    /// whether a turn was open.
    ///
    /// A `turn_id` counts as used from here on, so a `begin` that its `end` overtook opens nothing.
    pub async fn end(
        &self,
        owner_id: &Id,
        env_id: &Id,
        thread_id: &Id,
        turn_id: Option<&Id>,
    ) -> Result<bool, Refusal> {
        let used_turns = self.require_shared()?;
        let (ends, stopping) = {
            let mut registry = lock(&self.registry);
            registry.renew(owner_id, Some(env_id))?;
            let owned = registry.threads.get(&(env_id.clone(), thread_id.clone()));
            let open = owned.and_then(|owned| owned.thread.open_turn());
            if open.is_some() && owned.is_some_and(|owned| owned.owner_id != *owner_id) {
                return Err(conflict(
                    "another owner is using this thread; only it can end the turn",
                ));
            }
            let is_meant = |open: &Scope| turn_id.is_none_or(|turn_id| *turn_id == open.turn_id);
            let ends = open.as_ref().is_some_and(is_meant);
            if let Some(turn_id) = turn_id.filter(|_| !ends) {
                used_turns.spend(&Scope {
                    env_id: env_id.clone(),
                    thread_id: thread_id.clone(),
                    turn_id: turn_id.clone(),
                })?;
            }
            // A repeat after a lost reply waits too, or the next turn could start on a worker that
            // is about to be killed.
            match owned {
                Some(owned) if ends || open.is_none() => (ends, owned.thread.end("its turn ended")),
                _ => return Ok(false),
            }
        };
        stopping.await;
        Ok(ends)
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

    /// The thread of a turn that is open or has ended lately. The refusal is the same whichever id
    /// is wrong.
    pub fn thread(&self, scope: &Scope) -> Result<Arc<Thread>, Refusal> {
        let registry = lock(&self.registry);
        match registry.threads.get(&(scope.env_id.clone(), scope.thread_id.clone())) {
            Some(owned) if owned.thread.knows(&scope.turn_id) => Ok(owned.thread.clone()),
            _ => Err(Refusal::Unknown(
                "No turn has this env_id, thread_id and turn_id. Copy all three exactly from the \
                 user's latest message. If that fails, get new ones from opencode_project_open, or \
                 ask the user to send a new message or to run `notioncode attach` again."
                    .to_owned(),
            )),
        }
    }

    /// Waits until the turn is written down. No work with an effect may start before that, so that
    /// none can run twice after a crash.
    pub async fn turn_recorded(&self, scope: &Scope) -> anyhow::Result<()> {
        match &self.used_turns {
            Some(used_turns) => used_turns.written(scope).await,
            None => Ok(()),
        }
    }

    /// Asks the server to exit. Without `force`, refused while any claim is held.
    pub fn shut_down(&self, force: bool) -> Result<(), Refusal> {
        let mut registry = lock(&self.registry);
        if !force && !registry.owners.is_empty() {
            let claims = registry.owners.values().map(|owner| &owner.claim);
            let roots = claims.map(|it| it.terms.worktree_of.as_deref().unwrap_or(it.root()));
            let mut projects: Vec<_> = roots.map(|root| root.display().to_string()).collect();
            projects.sort();
            projects.dedup();
            return Err(Refusal::Conflict(format!(
                "the daemon still serves {}; run `notioncode unshare`, close `attach` or \
                 OpenCode there, or stop with --force",
                projects.join(", ")
            )));
        }
        registry.closed = true;
        self.stopping.cancel();
        Ok(())
    }

    /// The shared daemon's housekeeping. It asks for the exit once nothing has been claimed for
    /// `idle_exit`.
    pub async fn keep_house(&self, idle_exit: Option<Duration>) {
        let mut shortest_limit = FIRST_CLAIM;
        while self.stopping.run_until_cancelled(tokio::time::sleep(SWEEP_INTERVAL)).await.is_some()
        {
            if let Some(used_turns) = &self.used_turns {
                // What a busy database keeps from being written is tried again next time.
                let _ = used_turns.write();
            }
            let mut registry = lock(&self.registry);
            registry.sweep(&self.services.settings.limits);
            if !registry.owners.is_empty() {
                shortest_limit = Duration::ZERO;
                continue;
            }
            let unclaimed = registry.unclaimed_since.elapsed();
            if idle_exit.is_some_and(|limit| unclaimed >= limit.max(shortest_limit)) {
                tracing::info!("nothing claims the daemon");
                registry.closed = true;
                self.stopping.cancel();
            }
        }
    }

    /// Cancels every job, stops every worker and process, and returns when all are gone.
    pub async fn close(&self) {
        {
            let mut registry = lock(&self.registry);
            registry.closed = true;
            let owner_ids: Vec<_> = registry.owners.keys().cloned().collect();
            for owner_id in owner_ids {
                registry.release(&owner_id, "the server is shutting down");
            }
        }
        self.stopping.cancel();
        self.services.settle().await;
        if let Some(used_turns) = &self.used_turns
            && let Err(error) = used_turns.flush().await
        {
            tracing::error!("cannot record the last turns: {error:#}");
        }
    }

    fn new_owner(&self, env_id: Id, claim: Arc<Claim>) -> Owner {
        let events = Events::new(&self.services.settings.limits);
        Owner { env_id, claim, events, renewed: Instant::now(), calls: Arc::default() }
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

    fn add_spare(&self, registry: &mut Registry, owner_id: &Id) {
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

    fn require_shared(&self) -> Result<&UsedTurns, Refusal> {
        let alone = || conflict("this server has one fixed project; use the daemon");
        self.used_turns.as_ref().ok_or_else(alone)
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

fn conflict(advice: &str) -> Refusal {
    Refusal::Conflict(advice.to_owned())
}
