//! The daemon's handle on one command.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::follower::{Follower, Phase, State};
use super::oversight::Oversight;
use super::protocol::{Exit, ToRunner};
use super::tail::{Output, TAIL_BYTES, Tail};

const INPUT_PATIENCE: Duration = Duration::from_secs(5);

/// Dropping it stops the command.
#[derive(Debug)]
pub struct Command {
    state: Arc<watch::Sender<State>>,
    input: mpsc::Sender<(ToRunner, Vec<u8>)>,
    stopping: CancellationToken,
    oversight: Option<Oversight>,
}

impl Command {
    pub fn new(oversight: Option<Oversight>) -> (Self, Follower) {
        let state = Arc::new(watch::Sender::default());
        let stopping = CancellationToken::new();
        let (sender, receiver) = mpsc::channel(1);
        let command =
            Self { state: state.clone(), input: sender, stopping: stopping.clone(), oversight };
        (command, Follower { state, input: receiver, stopping })
    }

    /// Whether anything that it started is left.
    pub fn is_running(&self) -> bool {
        !matches!(self.state.borrow().phase, Phase::Gone(_))
    }

    /// How its own program ended, if it has.
    pub fn exit(&self) -> Option<Exit> {
        match &self.state.borrow().phase {
            Phase::Running => None,
            Phase::Exited(exit) | Phase::Gone(exit) => Some(exit.clone()),
        }
    }

    /// Waits for its own program, but not for that program's children.
    pub async fn exited(&self) -> Exit {
        self.wait_for(|state| !matches!(state.phase, Phase::Running)).await;
        self.exit().unwrap_or_default()
    }

    pub async fn gone(&self) {
        self.wait_for(|state| matches!(state.phase, Phase::Gone(_))).await;
    }

    pub fn has_unread(&self) -> bool {
        !self.state.borrow().unread.is_empty()
    }

    /// Waits until there is unread output, or there can be no more.
    pub async fn readable(&self) {
        self.wait_for(|state| !state.unread.is_empty() || matches!(state.phase, Phase::Gone(_)))
            .await;
    }

    /// Ends at the first change to its output or its state after this call.
    pub fn changed(&self) -> impl Future<Output = ()> + use<> {
        let mut changes = self.state.subscribe();
        async move { changes.changed().await.unwrap_or_default() }
    }

    /// The end of the unread output, which stays unread.
    pub fn peek(&self, limit: usize) -> String {
        self.state.borrow().unread.peek(limit)
    }

    pub fn read_all(&self) -> Output {
        let mut output = Output::default();
        self.state.send_modify(|state| output = state.unread.take(TAIL_BYTES));
        output
    }

    /// The newest `limit` bytes of the unread output. The rest counts as skipped.
    pub fn read_text(&self, limit: usize) -> Output {
        self.read_part(limit, <[u8]>::len).0
    }

    /// The same, but only as many of those bytes as `wanted` says. Also gives how many stay unread.
    pub fn read_part(&self, limit: usize, wanted: impl FnOnce(&[u8]) -> usize) -> (Output, usize) {
        let mut left = 0;
        let take = if self.is_running() { Tail::take_whole_characters } else { Tail::take };
        let mut output = Output::default();
        self.state.send_modify(|state| {
            output = take(&mut state.unread, limit);
            let rest = output.bytes.split_off(wanted(&output.bytes));
            left = rest.len();
            state.unread.put_back(rest);
            state.read.follow(&output);
        });
        (output, left)
    }

    /// A copy of the newest `limit` bytes, whether or not they have been read.
    pub fn recent(&self, limit: usize) -> Output {
        let state = self.state.borrow();
        let mut recent = state.read.clone();
        recent.follow(&state.unread.clone().take(limit));
        recent.take(limit)
    }

    /// It rises whenever there is new output.
    pub fn output_count(&self) -> u64 {
        self.state.borrow().pieces
    }

    /// Returns once the command has taken the text. One that does not read is sent no more.
    pub async fn write(&self, text: &str) -> Result<()> {
        let is_free = |state: &State| !state.is_typing || matches!(state.phase, Phase::Gone(_));
        let delivery = async {
            self.wait_for(is_free).await;
            let Ok(place) = self.input.reserve().await else { return };
            self.state.send_modify(|state| state.is_typing = true);
            place.send((ToRunner::Type, text.into()));
            self.wait_for(is_free).await;
        };
        let delivered = timeout(INPUT_PATIENCE, delivery).await;
        delivered.ok().context("The process is not reading its input.")
    }

    /// Has the calls that its gate holds judged again.
    pub fn wake_gate(&self) {
        if let Some(oversight) = &self.oversight {
            oversight.wake();
        }
    }

    pub async fn close_input(&self) {
        // A command that has ended has no input left to close.
        let _ = self.input.send((ToRunner::CloseInput, Vec::new())).await;
    }

    /// Returns once all that it started is gone. The stop goes on if the wait is dropped.
    pub async fn stop(&self) {
        self.stopping.cancel();
        self.gone().await;
    }

    async fn wait_for(&self, condition: impl FnMut(&State) -> bool) {
        // This handle holds a sender, so the channel cannot close.
        let _ = self.state.subscribe().wait_for(condition).await;
    }
}

impl Drop for Command {
    fn drop(&mut self) {
        self.stopping.cancel();
    }
}
