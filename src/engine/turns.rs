//! Begins and ends turns, and finds the thread of a call.

use std::sync::Arc;

use super::state::{Engine, conflict};
use crate::refusal::Refusal;
use crate::scope::{Id, Scope};
use crate::tasks::lock;
use crate::thread::{Events, Thread, Turn};

impl Engine {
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
}
