//! The daemon's handle on one sandbox in which commands run.

use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::time::timeout;
use tokio_util::task::TaskTracker;

use super::command::Command;
use super::follower::RunnerConnection;
use super::oversight::{Overseer, Oversight, Seat};
use super::protocol::{CommandRequest, RunnerKind, Streams};
use crate::linux::gate::{Gate, Way};
use crate::linux::{self, Bounds, Level};
use crate::sandbox::{Launch, Lifespan, ProcessTree};
use crate::tasks::{blocking, lock};

/// Without it, a supervisor that a command has suspended would hold each job until its deadline.
const START_PATIENCE: Duration = Duration::from_secs(20);
/// A supervisor that has closed its channel is about to exit, and its own words are the better
/// cause.
const LAST_WORDS: Duration = Duration::from_secs(1);

/// Each command holds it, and the sandbox ends when the last holder lets go.
#[derive(Debug)]
pub struct Shell {
    pub tree: Arc<ProcessTree>,
    supervisor: UnixStream,
    /// Kept for the next command, because starting a runner costs more than most commands do.
    idle_runner: Mutex<Option<RunnerConnection>>,
    bounds: Bounds,
    terminals: usize,
    terminals_used: AtomicUsize,
    tasks: TaskTracker,
}

impl Shell {
    /// Returns at once. Commands that come before the sandbox is ready wait for it.
    pub fn start(
        level: Level,
        bounds: Bounds,
        launch: impl Future<Output = Result<Launch>> + Send + 'static,
        lifespan: &Lifespan,
    ) -> Result<Arc<Self>> {
        let (supervisor, far_end) = UnixStream::pair().context("cannot open a channel")?;
        supervisor.set_nonblocking(true)?;
        let tree = ProcessTree::new("the supervisor of commands", lifespan);
        let living = tree.clone();
        lifespan.tasks.spawn(async move {
            let prepare = async { Ok((launch.await?, ())) };
            living.live(far_end.into(), prepare, |()| std::future::pending()).await;
        });
        Ok(Arc::new(Self {
            tree,
            supervisor,
            idle_runner: Mutex::default(),
            bounds,
            terminals: level.terminals(),
            terminals_used: AtomicUsize::new(0),
            tasks: lifespan.tasks.clone(),
        }))
    }

    pub fn can_run(&self, streams: Streams) -> bool {
        let has_terminal = self.terminals_used.load(Ordering::Relaxed) < self.terminals;
        self.tree.cause().is_none() && (streams != Streams::Terminal || has_terminal)
    }

    /// With `gate`, `overseer` judges the command's calls. Every command of a shell has the same.
    pub async fn run(
        self: &Arc<Self>,
        request: CommandRequest,
        gate: Option<Way>,
        overseer: Box<dyn Overseer>,
    ) -> Result<Command> {
        let streams = request.streams;
        let kind = RunnerKind { has_terminal: streams == Streams::Terminal, gate };
        let starting = async {
            let mut runner = self.ready_runner(kind).await?;
            runner.run(request, overseer).await?;
            anyhow::Ok(runner)
        };
        let runner = match timeout(START_PATIENCE, starting).await {
            Ok(Ok(runner)) => runner,
            Ok(Err(error)) => return Err(self.explain(error).await),
            Err(silence) => {
                self.tree.stop("the supervisor of commands did not answer");
                return Err(self.explain(silence.into()).await);
            }
        };
        let (command, mut follower) = Command::new(runner.oversight.clone());
        let shell = self.clone();
        self.tasks.spawn(async move {
            let (exit, runner) = follower.follow(runner, &shell.tree).await;
            // Any other may be in the middle of a frame of input, or has used up its terminal.
            if streams == Streams::OutputOnly && runner.is_some() {
                *lock(&shell.idle_runner) = runner;
            }
            follower.finish(exit);
        });
        Ok(command)
    }

    async fn ready_runner(&self, kind: RunnerKind) -> Result<RunnerConnection> {
        let idle = lock(&self.idle_runner).take_if(|_| !kind.has_terminal);
        // A command may have killed it since.
        if let Some(idle) = idle.filter(RunnerConnection::is_alive) {
            return Ok(idle);
        }
        if kind.has_terminal {
            self.terminals_used.fetch_add(1, Ordering::Relaxed);
        }
        let (ours, theirs) = UnixStream::pair()?;
        linux::send_descriptor(&self.supervisor, kind.into(), theirs)?;
        let connect = move || {
            let gate = kind.gate.map(|way| Gate::serve(way, &ours, Seat::default())).transpose()?;
            ours.set_nonblocking(true)?;
            anyhow::Ok((ours, gate.map(Oversight)))
        };
        let (socket, oversight) = blocking(connect).await?;
        let mut runner =
            RunnerConnection::new(tokio::net::UnixStream::from_std(socket)?, oversight);
        runner.bound(self.bounds).await?;
        Ok(runner)
    }

    async fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        let _ = timeout(LAST_WORDS, self.tree.gone()).await;
        let cause = self.tree.cause().map_or_else(|| format!("{error:#}"), str::to_owned);
        anyhow!("The command was not started: {cause}. Try it again.")
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        self.tree.stop("it was no longer needed");
    }
}
