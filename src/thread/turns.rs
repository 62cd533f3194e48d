//! A thread's open turn, and those that have ended lately.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use super::claim::Claim;
use super::events::Events;
use super::host::HostTerms;
use crate::scope::{Id, Scope};

const REMEMBERED_TURNS: usize = 256;

#[derive(Debug)]
pub struct Turns {
    /// That of the open turn, or else of the last.
    pub claim: Arc<Claim>,
    pub open: Option<Turn>,
    /// Set if that turn is a chat's in OpenCode.
    pub host: Option<Arc<HostTerms>>,
    ended: VecDeque<Id>,
}

#[derive(Clone, Debug)]
pub struct Turn {
    pub scope: Scope,
    pub events: Option<Arc<Events>>,
    /// Whether we drive it ourselves, as a chat with Notion.
    pub is_chat: bool,
    /// A lasting turn's calls in progress. Without one, it needs no place.
    pub calls: Option<Weak<()>>,
}

impl Turns {
    pub fn new(claim: Arc<Claim>) -> Self {
        Self { claim, open: None, host: None, ended: VecDeque::new() }
    }

    /// Whether the turn is open, or ended lately.
    pub fn knows(&self, turn_id: &Id) -> bool {
        let is_open = self.open.as_ref().is_some_and(|turn| turn.scope.turn_id == *turn_id);
        is_open || self.ended.contains(turn_id)
    }

    pub fn close(&mut self) {
        let Some(turn) = self.open.take() else { return };
        turn.scope.span().in_scope(|| tracing::info!("turn ended"));
        if self.ended.len() == REMEMBERED_TURNS {
            self.ended.pop_front();
        }
        self.ended.push_back(turn.scope.turn_id);
    }
}
