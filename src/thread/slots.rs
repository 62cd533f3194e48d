//! A limit on running jobs, with a short queue of bounded size in front of it.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Map, Value};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::refusal::Refusal;
use crate::tools::budget::rough_size;

/// A burst of quick calls waits its turn; only a limit that stays reached is refused.
const WAIT: Duration = Duration::from_secs(3);
/// A call that waits keeps its input in memory.
const QUEUE_BYTES: usize = 32 << 20;
/// What a call costs besides its input, so that the number of small ones is bounded too.
const CALL_BYTES: usize = 32 << 10;

#[derive(Debug)]
pub struct Slots {
    running: Arc<Semaphore>,
    /// In bytes.
    queue: Semaphore,
    limit: usize,
    holder: &'static str,
    kind: &'static str,
}

/// What one job holds while it runs.
#[derive(Debug)]
pub struct Permits {
    _in_thread: Option<OwnedSemaphorePermit>,
    in_server: Option<OwnedSemaphorePermit>,
}

impl Permits {
    /// For a job that only waits for a person. Each process has at most one.
    pub fn none() -> Self {
        Self { _in_thread: None, in_server: None }
    }

    pub async fn take(
        in_thread: &Slots,
        in_server: Option<&Slots>,
        input: &Map<String, Value>,
    ) -> Result<Self, Refusal> {
        let mut permits = Self { _in_thread: Some(in_thread.take(input).await?), in_server: None };
        if let Some(in_server) = in_server {
            permits.in_server = Some(in_server.take(input).await?);
        }
        Ok(permits)
    }

    /// Gives up the server's permit, and says whether there was one.
    pub fn yield_server(&mut self) -> bool {
        self.in_server.take().is_some()
    }

    pub fn regain_server(&mut self, permit: OwnedSemaphorePermit) {
        self.in_server = Some(permit);
    }
}

impl Slots {
    /// The words complete "`holder` is at its limit of `limit` `kind`".
    pub fn new(holder: &'static str, limit: usize, kind: &'static str) -> Self {
        Self {
            running: Arc::new(Semaphore::new(limit)),
            queue: Semaphore::new(QUEUE_BYTES),
            limit,
            holder,
            kind,
        }
    }

    pub async fn take(&self, input: &Map<String, Value>) -> Result<OwnedSemaphorePermit, Refusal> {
        if let Ok(slot) = self.running.clone().try_acquire_owned() {
            return Ok(slot);
        }
        let bytes = (rough_size(input) + CALL_BYTES).min(QUEUE_BYTES);
        let _place = self.queue.try_acquire_many(bytes as u32).map_err(|_| self.full())?;
        let slot = tokio::time::timeout(WAIT, self.running.clone().acquire_owned()).await;
        slot.ok().and_then(Result::ok).ok_or_else(|| self.full())
    }

    /// For a job that was admitted, and gave up its slot while it waited for something else.
    pub async fn take_again(&self) -> Option<OwnedSemaphorePermit> {
        self.running.clone().acquire_owned().await.ok()
    }

    fn full(&self) -> Refusal {
        let Self { holder, limit, kind, .. } = self;
        Refusal::Limit(format!(
            "{holder} is at its limit of {limit} {kind}, so this call was not started. Wait for a \
             job or cancel one, then call again."
        ))
    }
}

#[cfg(test)]
mod tests {
    use futures_util::{FutureExt, poll};

    use super::*;

    #[tokio::test]
    async fn a_full_queue_refuses_at_once_and_empties_in_order() {
        let slots = Slots::new("It", 1, "jobs");
        let input = Map::from_iter([("content".to_owned(), "x".repeat(QUEUE_BYTES / 2).into())]);
        let running = slots.take(&input).await.unwrap();
        let mut waiting = Box::pin(slots.take(&input));
        assert!(poll!(&mut waiting).is_pending());
        assert!(matches!(slots.take(&input).now_or_never(), Some(Err(Refusal::Limit(_)))));
        drop(running);
        assert!(matches!(waiting.now_or_never(), Some(Ok(_))));
    }
}
