//! Speaks to a command's runner, and keeps the state that the command's handle shows.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures_util::StreamExt;
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::{mpsc, watch};
use tokio::time::sleep;
use tokio_util::codec::FramedRead;
use tokio_util::sync::CancellationToken;

use super::oversight::{Overseer, Oversight};
use super::protocol::{CommandRequest, Exit, FromRunner, ToRunner};
use super::tail::Tail;
use crate::frames::{self, FrameDecoder};
use crate::linux::{Bounds, delegated_controllers};
use crate::sandbox::ProcessTree;
use crate::tasks::blocking;

/// A runner ends its command in about a second. Past this, something has stopped the runner.
const STOP_PATIENCE: Duration = Duration::from_secs(4);

/// The other side of a `Command`.
pub struct Follower {
    pub(super) state: Arc<watch::Sender<State>>,
    pub(super) input: mpsc::Receiver<(ToRunner, Vec<u8>)>,
    pub(super) stopping: CancellationToken,
}

#[derive(Debug, Default)]
pub(super) struct State {
    pub unread: Tail,
    /// What `read_text` has given out, which a person may still want to see.
    pub read: Tail,
    /// How many pieces of output have come.
    pub pieces: u64,
    pub phase: Phase,
    /// Whether input has been sent that the command has not taken yet.
    pub is_typing: bool,
}

#[derive(Debug, Default)]
pub(super) enum Phase {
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
