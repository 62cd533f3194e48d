//! A limit on running jobs, with a short queue of bounded size in front of it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use serde_json::{Map, Value};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::unconstrained;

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

/// A thread's way past the server's limit for one job, so that other threads cannot shut it out.
#[derive(Debug)]
pub struct Reserve(Arc<Semaphore>);

/// The two ways in which a job of one thread gets a place in the server.
#[derive(Clone, Debug)]
pub struct Entrance {
    shared: Arc<Semaphore>,
    reserve: Arc<Semaphore>,
}

/// It holds at least one of the two.
#[derive(Debug)]
pub struct ServerPlace {
    _shared: Option<OwnedSemaphorePermit>,
    _reserve: Option<OwnedSemaphorePermit>,
}

/// What one job holds while it runs.
#[derive(Debug)]
pub struct Permits {
    _in_thread: Option<OwnedSemaphorePermit>,
    entrance: Option<Entrance>,
    in_server: Option<ServerPlace>,
}

impl Permits {
    /// For a job that only waits for a person. Each process has at most one.
    pub fn none() -> Self {
        Self { _in_thread: None, entrance: None, in_server: None }
    }

    pub async fn take(
        in_thread: &Slots,
        in_server: Option<(&Slots, &Reserve)>,
        input: &Map<String, Value>,
    ) -> Result<Self, Refusal> {
        let _in_thread = Some(in_thread.take(input).await?);
        let Some((slots, reserve)) = in_server else {
            return Ok(Self { _in_thread, entrance: None, in_server: None });
        };
        let entrance = Entrance { shared: slots.running.clone(), reserve: reserve.0.clone() };
        let place = slots.queue_for(input, entrance.enter()).await?;
        Ok(Self { _in_thread, entrance: Some(entrance), in_server: Some(place) })
    }

    /// Gives up the place in the server, if there is one. Returns the way back.
    pub fn yield_server(&mut self) -> Option<Entrance> {
        self.in_server.take().and(self.entrance.clone())
    }

    pub fn regain_server(&mut self, place: ServerPlace) {
        self.in_server = Some(place);
    }
}

impl Default for Reserve {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(1)))
    }
}

impl Entrance {
    /// A job on the reserve still counts towards the limit while that has room.
    pub async fn enter(&self) -> Option<ServerPlace> {
        tokio::select! {
            biased;
            reserve = self.reserve.clone().acquire_owned() => {
                let shared = self.shared.clone().try_acquire_owned().ok();
                Some(ServerPlace { _shared: shared, _reserve: Some(reserve.ok()?) })
            }
            shared = self.shared.clone().acquire_owned() => {
                Some(ServerPlace { _shared: Some(shared.ok()?), _reserve: None })
            }
        }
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
        self.queue_for(input, self.running.clone().acquire_owned().map(Result::ok)).await
    }

    async fn queue_for<Slot>(
        &self,
        input: &Map<String, Value>,
        slot: impl Future<Output = Option<Slot>>,
    ) -> Result<Slot, Refusal> {
        let queued = async {
            let bytes = (rough_size(input) + CALL_BYTES).min(QUEUE_BYTES);
            if let Ok(_place) = self.queue.try_acquire_many(bytes as u32) {
                tokio::time::sleep(WAIT).await;
            }
        };
        tokio::select! {
            biased;
            slot = unconstrained(slot) => slot.ok_or_else(|| self.full()),
            () = queued => Err(self.full()),
        }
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
    use futures_util::poll;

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
