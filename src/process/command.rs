//! The daemon's handle on one command, and the task that follows its runner.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures_util::StreamExt;
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};
use tokio_util::codec::FramedRead;
use tokio_util::sync::CancellationToken;

use super::oversight::{Overseer, Oversight};
use super::protocol::{CommandRequest, Exit, FromRunner, ToRunner};
use super::tail::{Output, TAIL_BYTES, Tail};
use crate::frames::{self, FrameDecoder};
use crate::linux::{Bounds, delegated_controllers};
use crate::sandbox::ProcessTree;
use crate::tasks::blocking;

/// A runner ends its command in about a second. Past this, something has stopped the runner.
const STOP_PATIENCE: Duration = Duration::from_secs(4);
const INPUT_PATIENCE: Duration = Duration::from_secs(5);

/// Dropping it stops the command.
#[derive(Debug)]
pub struct Command {
    state: Arc<watch::Sender<State>>,
    input: mpsc::Sender<(ToRunner, Vec<u8>)>,
    stopping: CancellationToken,
    oversight: Option<Oversight>,
}

#[derive(Debug, Default)]
struct State {
    unread: Tail,
    /// What `read_text` has given out, which a person may still want to see.
    read: Tail,
    /// How many pieces of output have come.
    pieces: u64,
    phase: Phase,
    /// Whether input has been sent that the command has not taken yet.
    is_typing: bool,
}

#[derive(Debug, Default)]
enum Phase {
    #[default]
    Running,
    /// The program has ended, and children of it run on.
    Exited(Exit),
    Gone(Exit),
}

/// The daemon's end of a runner's channel.
#[derive(Debug)]
pub struct RunnerConnection {
    frames: FramedRead<OwnedReadHalf, FrameDecoder>,
    writer: OwnedWriteHalf,
    pub oversight: Option<Oversight>,
}

/// The other side of a [`Command`].
pub struct Follower {
    state: Arc<watch::Sender<State>>,
    input: mpsc::Receiver<(ToRunner, Vec<u8>)>,
    stopping: CancellationToken,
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

impl RunnerConnection {
    pub fn new(socket: UnixStream, oversight: Option<Oversight>) -> Self {
        let (reader, writer) = socket.into_split();
        Self { frames: FramedRead::new(reader, FrameDecoder::default()), writer, oversight }
    }

    /// For one between commands, which has nothing to say unless it has died.
    pub fn is_alive(&self) -> bool {
        crate::linux::is_quiet(self.writer.as_ref())
    }

    /// Has the runner measure its commands, and the kernel bound them too where it will.
    pub async fn bound(&mut self, bounds: Bounds) -> Result<()> {
        let controllers = blocking(delegated_controllers).await;
        let message = ToRunner::Bound { bounds, controllers: controllers.to_vec() };
        self.writer.write_all(&frames::encode(&message, &[])?).await?;
        let frame = self.frames.next().await.context("its runner has gone")??;
        let FromRunner::Bound { pid } = frame.message()? else {
            bail!("its runner is out of step")
        };
        for controller in controllers {
            if let Err(error) = blocking(move || controller.enclose(pid, bounds)).await {
                tracing::warn!("cannot give a command a cgroup, so it is only measured: {error}");
            }
        }
        Ok(())
    }

    /// Returns once the runner has taken the request. After an error, nothing has run.
    pub async fn run(
        &mut self,
        request: CommandRequest,
        overseer: Box<dyn Overseer>,
    ) -> Result<()> {
        if let Some(oversight) = &self.oversight {
            oversight.begin(overseer);
        }
        self.writer.write_all(&frames::encode(&ToRunner::Run(request), &[])?).await?;
        let frame = self.frames.next().await.context("its runner has gone")??;
        ensure!(matches!(frame.message()?, FromRunner::Started), "its runner is out of step");
        Ok(())
    }
}

impl Follower {
    /// Follows the command to its end. The runner comes back if it can take another.
    pub async fn follow(
        &mut self,
        mut runner: RunnerConnection,
        sandbox: &ProcessTree,
    ) -> (Exit, Option<RunnerConnection>) {
        let stuck = async {
            self.stopping.cancelled().await;
            sleep(STOP_PATIENCE).await;
            sandbox.stop("a command's runner did not confirm a stop");
            sandbox.gone().await;
        };
        let receiving = receive(&mut runner.frames, &self.state, runner.oversight.as_ref());
        let reported = tokio::select! {
            biased;
            reported = receiving => reported.ok(),
            _ = send(&mut runner.writer, &mut self.input, &self.stopping) => None,
            () = stuck => None,
        };
        let is_fit = match &runner.oversight {
            Some(oversight) => oversight.finish().await,
            None => true,
        };
        match reported {
            Some(exit) => (exit, is_fit.then_some(runner)),
            // The supervisor, or the keeper, kills what a runner leaves behind.
            None => (Exit { signal: Some("SIGKILL".to_owned()), ..Exit::default() }, None),
        }
    }

    pub fn finish(self, exit: Exit) {
        self.state.send_modify(|state| state.phase = Phase::Gone(exit));
    }
}

async fn receive(
    frames: &mut FramedRead<OwnedReadHalf, FrameDecoder>,
    state: &watch::Sender<State>,
    oversight: Option<&Oversight>,
) -> Result<Exit> {
    loop {
        let frame = frames.next().await.context("the runner has gone")??;
        match frame.message()? {
            FromRunner::Output { retracted, skipped } => state.send_modify(|state| {
                state.unread.retract(retracted);
                state.unread.push(skipped, &frame.contents);
                state.pieces += 1;
            }),
            FromRunner::Typed => state.send_modify(|state| state.is_typing = false),
            FromRunner::Exited(exit) => {
                if let Some(oversight) = oversight {
                    oversight.outlive().await;
                }
                state.send_modify(|state| state.phase = Phase::Exited(exit));
            }
            FromRunner::Gone(exit) => return Ok(exit),
            FromRunner::Started | FromRunner::Bound { .. } => bail!("the runner is out of step"),
        }
    }
}

/// Returns only if the runner cannot be written to.
async fn send(
    writer: &mut OwnedWriteHalf,
    input: &mut mpsc::Receiver<(ToRunner, Vec<u8>)>,
    stopping: &CancellationToken,
) -> Result<()> {
    while let Some(Some((message, text))) = stopping.run_until_cancelled(input.recv()).await {
        writer.write_all(&frames::encode(&message, &text)?).await?;
    }
    writer.write_all(&frames::encode(&ToRunner::Stop, &[])?).await?;
    std::future::pending().await
}
