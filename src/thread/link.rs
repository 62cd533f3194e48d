//! One life of a worker: starts it, carries its frames to and from the jobs, and records its death once.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures_util::StreamExt;
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio::sync::mpsc;
use tokio_util::codec::FramedRead;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::Services;
use super::claim::Claim;
use crate::config::VERSION;
use crate::runtime::{Runtime, pin};
use crate::sandbox::{self, Home, Worker};
use crate::tasks::lock;
use crate::worker::frames::{
    self, Areas, Frame, FrameDecoder, FromWorker, Process, ToWorker, WorkerSettings,
};

/// Without it, a worker that never answers would hold its first job until that job's deadline.
const HANDSHAKE: Duration = Duration::from_secs(20);
/// A worker that has closed its channel is about to exit, and its own status is the better cause.
const LAST_WORDS: Duration = Duration::from_secs(1);
/// A job has one request open at a time, and sends progress ten times a second.
const FRAMES_PER_JOB: usize = 16;
const MAX_PROCESSES: usize = 64;

#[derive(Debug)]
pub struct Link {
    /// Holds at most a call, a cancel and an answer for each running job.
    outgoing: mpsc::UnboundedSender<Vec<u8>>,
    routes: Mutex<HashMap<String, mpsc::Sender<Frame>>>,
    processes: Mutex<Vec<Process>>,
    pid: OnceLock<u32>,
    stopping: CancellationToken,
    /// Why it ended, or is ending.
    cause: OnceLock<String>,
    /// Cancelled once the worker and all that it started are gone.
    pub gone: CancellationToken,
}

/// The frames of one job. They end when the worker is gone.
pub struct Route {
    pub link: Arc<Link>,
    pub frames: mpsc::Receiver<Frame>,
    job: String,
}

impl Link {
    /// Frames that are sent before the worker is ready wait for it.
    pub fn start(services: &Arc<Services>, claim: &Arc<Claim>, home: &Arc<Home>) -> Arc<Self> {
        let (outgoing, queued) = mpsc::unbounded_channel();
        let (routes, processes, pid, stopping, cause, gone) = Default::default();
        let link = Arc::new(Self { outgoing, routes, processes, pid, stopping, cause, gone });
        let life = link.clone().live(services.clone(), claim.clone(), home.clone(), queued);
        services.tasks.spawn(life.in_current_span());
        link
    }

    pub fn route(self: &Arc<Self>, job: &str) -> Route {
        let (sender, frames) = mpsc::channel(FRAMES_PER_JOB);
        if !self.gone.is_cancelled() {
            lock(&self.routes).insert(job.to_owned(), sender);
        }
        Route { link: self.clone(), frames, job: job.to_owned() }
    }

    pub fn send(&self, message: &ToWorker) {
        match message.encode() {
            Ok(frame) => drop(self.outgoing.send(frame)),
            Err(error) => self.stop(format!("a frame could not be written: {error:#}")),
        }
    }

    pub fn stop(&self, cause: impl Into<String>) {
        let _ = self.cause.set(cause.into());
        self.stopping.cancel();
    }

    /// `None` while it is fit for work.
    pub fn cause(&self) -> Option<&str> {
        self.cause.get().map(String::as_str)
    }

    pub fn pid(&self) -> Option<u32> {
        self.pid.get().copied().filter(|_| !self.gone.is_cancelled())
    }

    pub fn processes(&self) -> Vec<Process> {
        lock(&self.processes).clone()
    }

    pub fn has_processes(&self) -> bool {
        lock(&self.processes).iter().any(|process| process.running)
    }

    async fn live(
        self: Arc<Self>,
        services: Arc<Services>,
        claim: Arc<Claim>,
        home: Arc<Home>,
        queued: Queued,
    ) {
        let mut worker = None;
        let attend = async {
            let runtime = services.verified_runtime().await?;
            let (started, channel) = sandbox::spawn(
                &runtime.bun,
                &runtime.args,
                &runtime.readable,
                &claim.project,
                &home,
            )?;
            let _ = self.pid.set(started.pid());
            let start = start_frame(&services, &claim, &home, &runtime)?;
            self.attend(worker.insert(started), channel, &start, queued).await
        };
        if let Some(Err(error)) = self.stopping.run_until_cancelled(attend).await {
            tracing::warn!("a worker ended: {error:#}");
            self.stop(format!("{error:#}"));
        }
        if let Some(worker) = worker {
            worker.stop().await;
        }
        lock(&self.processes).clear();
        self.gone.cancel();
        lock(&self.routes).clear();
    }

    /// Returns only when the worker is of no more use.
    async fn attend(
        &self,
        worker: &mut Worker,
        channel: UnixStream,
        start: &[u8],
        mut queued: Queued,
    ) -> Result<()> {
        let (reader, mut writer) = channel.into_split();
        let mut frames = FramedRead::new(reader, FrameDecoder::default());
        let conversation = async {
            writer.write_all(start).await?;
            let first = tokio::time::timeout(HANDSHAKE, frames.next()).await;
            match first.map_err(|_| {
                anyhow!("the worker was silent for {} s at its start", HANDSHAKE.as_secs())
            })? {
                Some(frame) => check_ready(frame.map_err(garbled)?.message)?,
                None => return Ok(()),
            }
            let write = async {
                while let Some(frame) = queued.recv().await {
                    writer.write_all(&frame).await?;
                }
                anyhow::Ok(())
            };
            let read = async {
                while let Some(frame) = frames.next().await {
                    self.deliver(frame.map_err(garbled)?)?;
                }
                anyhow::Ok(())
            };
            tokio::select! { biased; ended = read => ended, ended = write => ended }
        };
        let ended = tokio::select! {
            biased;
            ended = conversation => ended,
            cause = worker.exited() => bail!(cause),
        };
        match ended {
            Err(error) if !is_hang_up(&error) => Err(error),
            _ => {
                bail!(
                    tokio::time::timeout(LAST_WORDS, worker.exited())
                        .await
                        .context("the worker closed its channel")?
                )
            }
        }
    }

    fn deliver(&self, frame: Frame) -> Result<()> {
        let job = match &frame.message {
            FromWorker::Ready { .. } => bail!("the worker said twice that it was ready"),
            FromWorker::Processes { processes } => {
                ensure!(processes.len() <= MAX_PROCESSES, "the worker listed too many processes");
                lock(&self.processes).clone_from(processes);
                return Ok(());
            }
            FromWorker::Progress { job, .. } | FromWorker::Request { job, .. } => job,
            FromWorker::Done(done) => &done.job,
        };
        // A late frame for a job that is over changes nothing.
        let Some(route) = lock(&self.routes).get(job).cloned() else { return Ok(()) };
        let is_progress = matches!(frame.message, FromWorker::Progress { .. });
        if is_progress && route.capacity() <= FRAMES_PER_JOB / 2 {
            return Ok(());
        }
        let full = matches!(route.try_send(frame), Err(mpsc::error::TrySendError::Full(_)));
        ensure!(!full, "the worker sent requests without waiting for their answers");
        Ok(())
    }
}

type Queued = mpsc::UnboundedReceiver<Vec<u8>>;

impl Drop for Route {
    fn drop(&mut self) {
        lock(&self.link.routes).remove(&self.job);
    }
}

fn garbled(error: anyhow::Error) -> anyhow::Error {
    error.context("the worker sent a garbled frame")
}

fn is_hang_up(error: &anyhow::Error) -> bool {
    error.downcast_ref::<std::io::Error>().is_some_and(|error| error.raw_os_error().is_some())
}

fn check_ready(message: FromWorker) -> Result<()> {
    let FromWorker::Ready { version, bun } = message else {
        bail!("the worker sent a frame before it was ready")
    };
    ensure!(
        version == frames::VERSION,
        "the worker speaks frame version {version}; run `notioncode setup`"
    );
    ensure!(
        bun == pin().bun,
        "the worker runs on Bun {bun}, not {}; check OPENCODE_MCP_BUN",
        pin().bun
    );
    Ok(())
}

fn start_frame(
    services: &Services,
    claim: &Claim,
    home: &Home,
    runtime: &Runtime,
) -> Result<Vec<u8>> {
    let settings = &services.settings;
    let reachable = claim
        .project
        .readable()
        .iter()
        .chain(claim.project.writable())
        .chain([&home.home, &home.tmp]);
    let settings = WorkerSettings {
        root: claim.root(),
        files: Areas {
            read: &settings.access.read,
            write: &super::commit::writable_beside_root(services, home),
        },
        private: &services.sandbox.private,
        commands: reachable.map(|path| path.to_string_lossy().into_owned()).collect(),
        sandboxed: settings.access.sandbox,
        network: settings.access.network,
        rules: [&claim.terms.permissions.clone().unwrap_or_default(), &settings.permissions],
        lsp: &settings.lsp,
        formatter: &settings.formatter,
        ripgrep: &runtime.ripgrep,
        own_ports: services.ports.get().map_or(&[], Vec::as_slice),
        user_agent: &format!("notioncode/{VERSION}"),
        reply_bytes: settings.limits.reply_bytes,
        attachment_bytes: settings.limits.attachment_bytes,
        change_limits: crate::history::CHANGE_LIMITS,
    };
    ToWorker::Start { version: frames::VERSION, settings: &settings }.encode()
}
