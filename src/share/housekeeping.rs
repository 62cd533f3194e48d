//! Ends the shares whose terminal has gone, and the chats that have been idle too long.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use super::offer::SharedChat;
use super::shares::Shares;
use super::table::ChatEntry;
use crate::tasks::blocking;

const INTERVAL: Duration = Duration::from_millis(500);
const CHAT_IDLE: SignedDuration = SignedDuration::from_hours(7 * 24);
/// How far the stored time of use may lag, which spares most calls a write.
const USE_PRECISION: SignedDuration = SignedDuration::from_mins(1);

impl Shares {
    /// It never returns.
    pub async fn keep_house(&self) {
        loop {
            tokio::time::sleep(INTERVAL).await;
            self.tidy().await;
        }
    }

    pub async fn tidy(&self) {
        self.withdraw_those_left().await;
        self.store_times_of_use().await;
        let now = Timestamp::now();
        let is_over = |chat: &ChatEntry| now.duration_since(chat.shown.used_at) > CHAT_IDLE;
        for chat in self.chats_where(is_over) {
            if let Err(error) = self.end_chat_if(&chat.thread_id, is_over).await {
                tracing::warn!("cannot end an idle chat: {error:#}");
            }
        }
        self.release_idle_worktrees().await;
    }

    async fn store_times_of_use(&self) {
        let lags =
            |chat: &ChatEntry| chat.shown.used_at.duration_since(chat.stored_use) > USE_PRECISION;
        for SharedChat { thread_id, used_at, .. } in self.chats_where(lags) {
            let records = self.records.clone();
            let stored_id = thread_id.clone();
            if blocking(move || records.note_use(&stored_id, used_at)).await.is_ok()
                && let Some(chat) = self.table().chats.get_mut(&thread_id)
            {
                chat.stored_use = used_at;
            }
        }
    }

    /// A worktree is an environment of its own, and those are limited.
    async fn release_idle_worktrees(&self) {
        let _changing = self.changing.lock().await;
        let chats = self.chats_where(|chat| chat.shown.worktree.is_some());
        let worktrees = chats.iter().filter_map(|chat| chat.worktree.as_ref());
        self.engine.set_resting_roots(worktrees.map(|worktree| worktree.root.clone()).collect());
        for chat in chats {
            let is_claimed = self.table().leases.contains_key(&chat.env_id);
            if is_claimed && !self.engine.has_thread(&chat.env_id, &chat.thread_id) {
                self.release(&chat.env_id).await;
            }
        }
    }

    fn chats_where(&self, holds: impl Fn(&ChatEntry) -> bool) -> Vec<SharedChat> {
        self.table().chats.values().filter(|it| holds(it)).map(|it| it.shown.clone()).collect()
    }
}
