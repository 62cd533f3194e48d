//! Expires what is idle, and decides when the server exits.

use std::time::Duration;

use super::state::Engine;
use crate::refusal::Refusal;
use crate::tasks::lock;

const SWEEP_INTERVAL: Duration = Duration::from_millis(250);
/// However short the idle limit, whoever started the daemon needs a moment to claim it.
const FIRST_CLAIM: Duration = Duration::from_secs(2);

impl Engine {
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
}
