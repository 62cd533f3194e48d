//! A budget that clients share. When it runs out, whoever has been silent longest loses their
//! share, so holding one without using it keeps nobody else waiting.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::tasks::lock;

/// How often a waiter looks for someone whose time is up.
const POLL: Duration = Duration::from_millis(50);

#[derive(Debug)]
pub struct Room {
    capacity: usize,
    /// How long a client may be silent before a newcomer can have its share.
    patience: Duration,
    occupants: Mutex<Occupants>,
    freed: Notify,
}

#[derive(Debug, Default)]
struct Occupants {
    by_arrival: BTreeMap<u64, Occupant>,
    arrivals: u64,
}

#[derive(Debug)]
struct Occupant {
    held: usize,
    wants_more: bool,
    /// `None` while the next step is ours, and not the client's.
    silent_since: Option<Instant>,
    evicted: CancellationToken,
}

/// One client's part of a room, which it gives back when it is dropped.
#[derive(Debug)]
pub struct RoomShare {
    room: Arc<Room>,
    arrival: u64,
    /// Its holder must then drop it.
    pub evicted: CancellationToken,
}

impl Room {
    pub fn new(capacity: usize, patience: Duration) -> Arc<Self> {
        Arc::new(Self { capacity, patience, occupants: Mutex::default(), freed: Notify::new() })
    }

    /// An empty share.
    pub fn enter(self: &Arc<Self>) -> RoomShare {
        let evicted = CancellationToken::new();
        let mut occupants = lock(&self.occupants);
        occupants.arrivals += 1;
        let arrival = occupants.arrivals;
        let occupant =
            Occupant { held: 0, wants_more: false, silent_since: None, evicted: evicted.clone() };
        occupants.by_arrival.insert(arrival, occupant);
        RoomShare { room: self.clone(), arrival, evicted }
    }
}

impl Occupants {
    /// The newest waiter goes first, or it would wait for every stalled one to have its turn. The
    /// largest share may pass the capacity, or shares that all want more would wait for each other.
    fn admits(&self, arrival: u64, size: usize, capacity: usize) -> bool {
        let others = self.by_arrival.iter().filter(|(other, _)| **other != arrival);
        let used: usize = others.map(|(_, occupant)| occupant.held).sum();
        let is_next = self.by_arrival.range(arrival + 1..).all(|(_, later)| !later.wants_more);
        let largest = self.by_arrival.iter().max_by_key(|(_, occupant)| occupant.held);
        size <= self.by_arrival[&arrival].held
            || (is_next && used + size <= capacity)
            || largest.is_some_and(|(largest, _)| *largest == arrival)
    }

    fn evict_one(&self, patience: Duration) {
        let silent = self.by_arrival.values().filter_map(|occupant| {
            let since = occupant.silent_since.filter(|_| occupant.held > 0)?;
            (since.elapsed() >= patience).then_some((since, &occupant.evicted))
        });
        if let Some((_, evicted)) = silent.min_by_key(|(since, _)| *since) {
            evicted.cancel();
        }
    }
}

impl RoomShare {
    /// Waits until there is room for it to have this size. The next step is then the client's.
    pub async fn resize(&self, size: usize) {
        self.protect();
        loop {
            let freed = self.room.freed.notified();
            if self.try_resize(size) {
                return self.await_client();
            }
            tokio::select! {
                () = freed => {}
                () = sleep(POLL) => {}
            }
        }
    }

    /// Counts the client's silence from now.
    pub fn await_client(&self) {
        self.set_silent_since(Some(Instant::now()));
    }

    /// Keeps it from eviction, because the client is waiting for us.
    pub fn protect(&self) {
        self.set_silent_since(None);
    }

    fn try_resize(&self, size: usize) -> bool {
        let mut occupants = lock(&self.room.occupants);
        let is_admitted = occupants.admits(self.arrival, size, self.room.capacity);
        if !is_admitted {
            occupants.evict_one(self.room.patience);
        }
        occupants.by_arrival.entry(self.arrival).and_modify(|own| {
            own.wants_more = !is_admitted;
            own.held = if is_admitted { size } else { own.held };
        });
        is_admitted
    }

    fn set_silent_since(&self, time: Option<Instant>) {
        let mut occupants = lock(&self.room.occupants);
        occupants.by_arrival.entry(self.arrival).and_modify(|own| own.silent_since = time);
    }
}

impl Drop for RoomShare {
    fn drop(&mut self) {
        lock(&self.room.occupants).by_arrival.remove(&self.arrival);
        self.room.freed.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;
    use tokio::time::timeout;

    use super::*;

    const PATIENCE: Duration = Duration::from_secs(1);

    #[tokio::test(start_paused = true)]
    async fn a_newcomer_displaces_only_the_longest_silent() {
        let room = Room::new(3, PATIENCE);
        let shares = [room.enter(), room.enter(), room.enter()];
        for share in &shares {
            share.resize(1).await;
            sleep(PATIENCE).await;
        }
        shares[0].protect();
        let newcomer = room.enter();
        assert!(timeout(PATIENCE * 4, newcomer.resize(1)).await.is_err());
        let evicted = shares.each_ref().map(|share| share.evicted.is_cancelled());
        assert_eq!(evicted, [false, true, false]);
    }

    #[tokio::test(start_paused = true)]
    async fn shares_that_outgrow_the_room_together_all_finish() {
        let room = Room::new(10, PATIENCE);
        let fill = async |_| {
            let share = room.enter();
            for size in 1..=8 {
                share.resize(size).await;
                let held = |occupant: &Occupant| occupant.held;
                let used: usize = lock(&room.occupants).by_arrival.values().map(held).sum();
                assert!(used <= 10 + 8);
                sleep(PATIENCE / 2).await;
            }
            assert!(!share.evicted.is_cancelled());
        };
        timeout(PATIENCE * 1000, join_all((0..20).map(fill))).await.unwrap();
    }
}
