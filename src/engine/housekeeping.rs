//! Keeps the state directory within its bounds.

use std::time::Duration;

use tokio::time::{Instant, interval_at};

use crate::history;
use crate::store::Store;
use crate::tasks::blocking;
use crate::thread::prune_caches;

const PRUNE_INTERVAL: Duration = Duration::from_secs(3600);
/// Keeps the first prune out of the way of the first call.
const FIRST_PRUNE: Duration = Duration::from_secs(5);

pub async fn prune_periodically(store: Store) {
    let mut ticks = interval_at(Instant::now() + FIRST_PRUNE, PRUNE_INTERVAL);
    loop {
        ticks.tick().await;
        for prune in [history::prune, prune_caches] {
            let store = store.clone();
            if let Err(error) = blocking(move || prune(&store)).await {
                tracing::warn!("cannot prune the state directory: {error:#}");
            }
        }
    }
}
