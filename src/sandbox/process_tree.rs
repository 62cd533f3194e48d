//! The daemon's side of one sandbox: its launcher, and every process beneath that.

use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::pin::pin;
use std::process::ExitStatus;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::io::AsyncReadExt;
use tokio::process::{Child, ChildStderr, Command};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::launch::Launch;
use crate::linux;

/// The launcher sweeps in about a second at most. Past this it is stuck, and the daemon sweeps.
const LAUNCHER_GRACE: Duration = Duration::from_secs(3);
/// A process that cannot be killed would hold the pipe open for ever.
const DRAIN: Duration = Duration::from_millis(200);
const TAIL_BYTES: usize = 2048;

/// What ties sandboxes to their thread: they stop at `closing`, and `tasks` outlasts them.
#[derive(Clone, Debug, Default)]
pub struct Lifespan {
    pub closing: CancellationToken,
    pub tasks: TaskTracker,
}

#[derive(Debug)]
pub struct ProcessTree {
    /// Its first process, as messages name it.
    occupant: &'static str,
    pid: OnceLock<u32>,
    /// Why it ended, or is ending.
    cause: OnceLock<String>,
    stopping: CancellationToken,
    gone: CancellationToken,
}

impl ProcessTree {
    /// Nothing runs until [`Self::live`].
    pub fn new(occupant: &'static str, lifespan: &Lifespan) -> Arc<Self> {
        Arc::new(Self {
            occupant,
            pid: OnceLock::new(),
            cause: OnceLock::new(),
            stopping: lifespan.closing.child_token(),
            gone: CancellationToken::new(),
        })
    }

    /// Launches what `prepare` describes, with `channel`, and runs `converse` for as long as it
    /// lives. An error of either ends it. Returns when all its processes are gone.
    ///
    /// Call this on an OS thread that lasts as long as the daemon: the tree ends with that thread.
    pub async fn live<T, Conversation: Future<Output = Result<()>>>(
        &self,
        channel: OwnedFd,
        prepare: impl Future<Output = Result<(Launch, T)>>,
        converse: impl FnOnce(T) -> Conversation,
    ) {
        let _gone = self.gone.drop_guard_ref();
        let life = async {
            let Some(prepared) = self.stopping.run_until_cancelled(prepare).await else {
                return Ok(());
            };
            let (launch, material) = prepared?;
            let mut command = Command::from(linux::launcher_command(&launch.plan, channel)?);
            let launcher = command.spawn().context("cannot start a launcher")?;
            // It holds the far end of the channel, which must close with the occupant.
            drop(command);
            let conversation = async {
                if let Err(error) = converse(material).await {
                    self.fail(error);
                }
                std::future::pending().await
            };
            tokio::select! {
                biased;
                never = conversation => never,
                ended = self.attend(launcher) => ended,
            }
        };
        if let Err(error) = life.await {
            self.fail(error);
        }
        self.stop("its thread was closed");
    }

    /// Does nothing to one that is ending already.
    pub fn stop(&self, cause: impl Into<String>) {
        self.cause.get_or_init(|| cause.into());
        self.stopping.cancel();
    }

    /// `None` while it is fit for work.
    pub fn cause(&self) -> Option<&str> {
        self.cause.get().map(String::as_str)
    }

    /// The launcher's process id, while there is one.
    pub fn pid(&self) -> Option<u32> {
        self.pid.get().copied().filter(|_| !self.is_gone())
    }

    pub fn is_gone(&self) -> bool {
        self.gone.is_cancelled()
    }

    pub async fn gone(&self) {
        self.gone.cancelled().await;
    }

    fn fail(&self, error: anyhow::Error) {
        if !self.stopping.is_cancelled() {
            tracing::warn!("{} ended: {error:#}", self.occupant);
            self.stop(format!("{error:#}"));
        }
    }

    /// Waits for the launcher, and gives how it ended as the error.
    async fn attend(&self, mut launcher: Child) -> Result<()> {
        let pid = launcher.id().context("the launcher has no process id")?;
        self.pid.get_or_init(|| pid);
        let mut output = launcher.stderr.take().context("the launcher has no output pipe")?;
        let mut tail = Vec::new();
        let status = {
            let mut reading = pin!(keep_tail(&mut output, &mut tail));
            let mut ending = pin!(async {
                match self.stopping.run_until_cancelled(launcher.wait()).await {
                    Some(status) => status,
                    None => terminate(&mut launcher).await,
                }
            });
            tokio::select! {
                () = &mut reading => ending.await,
                status = &mut ending => {
                    // If the launcher alone was killed, the keeper holds the pipe while it sweeps.
                    let signal = status.as_ref().ok().and_then(ExitStatus::signal);
                    let was_killed = signal == Some(Signal::SIGKILL as i32);
                    let sweep = if was_killed { linux::SWEEP_GRACE } else { Duration::ZERO };
                    let _ = timeout(DRAIN + sweep, reading).await;
                    status
                }
            }
        };
        let ending = match status.map(|status| (status.code(), status.signal())) {
            Ok((_, Some(signal))) => format!("was killed by {}", linux::signal_name(signal)),
            Ok((code, None)) => format!("exited with status {}", code.unwrap_or_default()),
            Err(error) => format!("was lost ({error})"),
        };
        match strip_ansi_escapes::strip_str(String::from_utf8_lossy(&tail)).trim() {
            "" => anyhow::bail!("{} {ending}", self.occupant),
            words => anyhow::bail!("{} {ending}: {words}", self.occupant),
        }
    }
}

async fn keep_tail(output: &mut ChildStderr, tail: &mut Vec<u8>) {
    let mut chunk = vec![0; 4 * TAIL_BYTES];
    while let Ok(length @ 1..) = output.read(&mut chunk).await {
        tail.extend_from_slice(&chunk[..length]);
        tail.drain(..tail.len().saturating_sub(TAIL_BYTES));
    }
}

async fn terminate(launcher: &mut Child) -> std::io::Result<ExitStatus> {
    if let Some(pid) = launcher.id().map(|pid| Pid::from_raw(pid.cast_signed())) {
        let _ = kill(pid, Signal::SIGTERM);
        let _ = kill(pid, Signal::SIGCONT);
        if timeout(LAUNCHER_GRACE, launcher.wait()).await.is_err() {
            linux::signal_descendants(pid, Signal::SIGKILL);
            launcher.start_kill()?;
        }
    }
    launcher.wait().await
}
