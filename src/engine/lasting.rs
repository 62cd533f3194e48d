//! Turns that outlast their thread. Between calls such a turn holds no place, and its thread may be
//! forgotten: whoever owns it remembers its ids, and wakes it for each call.

use std::path::PathBuf;
use std::sync::Arc;

use super::state::Engine;
use crate::refusal::Refusal;
use crate::scope::{Id, Scope};
use crate::tasks::lock;
use crate::thread::Turn;

/// Keeps a lasting turn's thread and its place.
pub struct Awake {
    _call: Arc<()>,
}

impl Engine {
    /// Opens the turn unless it is open, under its owner's present terms.
    pub fn wake(self: &Arc<Self>, owner_id: &Id, scope: &Scope) -> Result<Awake, Refusal> {
        let mut registry = lock(&self.registry);
        let claim = registry.renew(owner_id, Some(&scope.env_id))?.claim.clone();
        let key = (scope.env_id.clone(), scope.thread_id.clone());
        let thread = registry.threads.get(&key).map(|owned| owned.thread.clone());
        let call = thread.as_ref().and_then(|thread| thread.lasting_call());
        if !thread.as_ref().is_some_and(|thread| thread.is_busy() || thread.has_worker()) {
            registry.admit_turn(&key, &self.services.settings.limits)?;
        }
        let call = call.unwrap_or_default();
        let calls = Some(Arc::downgrade(&call));
        let turn = Turn { scope: scope.clone(), events: None, is_chat: false, calls };
        match thread {
            Some(thread) if thread.has_worker() => thread.resume(&claim, turn),
            _ => {
                self.open_turn(&mut registry, owner_id, &claim, turn);
                self.add_spare_soon(owner_id);
            }
        }
        Ok(Awake { _call: call })
    }

    /// Keeps these in the scene while nothing claims them.
    pub fn set_resting_roots(&self, roots: Vec<PathBuf>) {
        lock(&self.registry).resting_roots = roots;
    }

    pub fn has_thread(&self, env_id: &Id, thread_id: &Id) -> bool {
        lock(&self.registry).threads.contains_key(&(env_id.clone(), thread_id.clone()))
    }

    /// Ends a thread, and waits until its processes are gone.
    pub async fn forget(&self, env_id: &Id, thread_id: &Id) {
        let owned = lock(&self.registry).threads.remove(&(env_id.clone(), thread_id.clone()));
        if let Some(owned) = owned {
            owned.thread.close("its chat has ended");
            owned.thread.gone().await;
        }
    }
}
