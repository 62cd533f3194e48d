//! One life of a worker: starts it, and carries its frames to and from the jobs.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use futures_util::StreamExt;
use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio::net::unix::OwnedReadHalf;
use tokio::sync::mpsc::{self, error::TrySendError};
use tokio::time::{sleep, timeout};
use tokio_util::codec::FramedRead;
use tracing::Instrument;

use super::fence::Fence;
use super::protocol::{Done, FromWorker, ToWorker, VERSION, WorkerRequest};
use crate::frames::{self, FrameDecoder};
use crate::runtime::pin;
use crate::sandbox::{Launch, Lifespan, ProcessTree};
use crate::scope::Id;
use crate::tasks::{blocking, blocking_if_large, lock};

/// Without it, a worker that never answers would hold its first job until that job's deadline.
const HANDSHAKE: Duration = Duration::from_secs(20);
/// A worker that has closed its channel is about to exit, and its own status is the better cause.
const LAST_WORDS: Duration = Duration::from_secs(1);
/// A job has one request open at a time, and may end while it waits.
const FRAMES_PER_JOB: usize = 4;

type Routes = Mutex<HashMap<String, mpsc::Sender<Incoming>>>;
type Frames = FramedRead<OwnedReadHalf, FrameDecoder>;

/// Its thread and each of its jobs hold it, and the worker ends when the last holder lets go.
#[derive(Debug)]
pub struct WorkerConnection {
    pub tree: Arc<ProcessTree>,
    /// Holds at most a call, a cancel and an answer for each running job.
    outgoing: mpsc::UnboundedSender<Vec<u8>>,
    routes: Arc<Routes>,
}

/// How the conversation with a worker begins.
pub struct Briefing {
    pub fence: Option<Fence>,
    pub first_frame: Vec<u8>,
}

/// One job's conversation with a worker.
pub struct Route {
    pub worker: Arc<WorkerConnection>,
    incoming: mpsc::Receiver<Incoming>,
    job: Id,
    is_over: bool,
}

#[derive(Debug)]
pub enum Incoming {
    Request {
        request: WorkerRequest,
        contents: Bytes,
    },
    /// `bytes` is the size of its JSON.
    Done {
        done: Done,
        bytes: usize,
    },
}

impl WorkerConnection {
    /// Returns at once; frames that are sent before the worker is ready wait for it.
    pub fn start(
        prepare: impl Future<Output = Result<(Launch, Briefing)>> + Send + 'static,
        lifespan: &Lifespan,
    ) -> Result<Arc<Self>> {
        let (ours, theirs) =
            std::os::unix::net::UnixStream::pair().context("cannot open a channel to a worker")?;
        let (outgoing, queued) = mpsc::unbounded_channel();
        let tree = ProcessTree::new("the worker", lifespan);
        let routes = Arc::<Routes>::default();
        let connection = Self { tree: tree.clone(), outgoing, routes: routes.clone() };
        let life = async move {
            let attend = |briefing| attend(ours, briefing, queued, &routes);
            tree.live(theirs.into(), prepare, attend).await;
        };
        lifespan.tasks.spawn(life.in_current_span());
        Ok(Arc::new(connection))
    }

    pub fn send(&self, message: &ToWorker) {
        match frames::encode(message, &[]) {
            Ok(frame) => self.send_frame(frame),
            Err(error) => self.tree.stop(format!("a frame could not be made: {error:#}")),
        }
    }

    pub fn send_frame(&self, frame: Vec<u8>) {
        // If the worker has gone, `Route::receive` says so.
        let _ = self.outgoing.send(frame);
    }

    pub fn route(self: Arc<Self>, job: &Id) -> Route {
        let (sender, incoming) = mpsc::channel(FRAMES_PER_JOB);
        lock(&self.routes).insert(job.to_string(), sender);
        Route { worker: self, incoming, job: job.clone(), is_over: false }
    }
}

impl Drop for WorkerConnection {
    fn drop(&mut self) {
        self.tree.stop("it was no longer needed");
    }
}

impl Route {
    /// `None` once the worker, and all that it started, is gone.
    pub async fn receive(&mut self) -> Option<Incoming> {
        let incoming = tokio::select! {
            biased;
            incoming = self.incoming.recv() => incoming,
            () = self.worker.tree.gone() => None,
        };
        self.is_over = !matches!(incoming, Some(Incoming::Request { .. }));
        incoming
    }
}

impl Drop for Route {
    fn drop(&mut self) {
        lock(&self.worker.routes).remove(&*self.job);
        // Only after a panic. The worker must not go on with the call, or wait for an answer.
        if !self.is_over {
            let job = &self.job;
            let error = Some("The job is over.".to_owned());
            self.worker.send(&ToWorker::Cancel { job });
            self.worker.send(&ToWorker::Answer { job, value: Value::Null, error });
        }
    }
}

/// Returns only when the worker is of no more use.
async fn attend(
    channel: std::os::unix::net::UnixStream,
    Briefing { first_frame, fence }: Briefing,
    queued: mpsc::UnboundedReceiver<Vec<u8>>,
    routes: &Routes,
) -> Result<()> {
    let conversation = async {
        let channel = match fence {
            Some(fence) => blocking(move || fence.raise(&channel).map(|()| channel)).await?,
            None => channel,
        };
        channel.set_nonblocking(true)?;
        converse(UnixStream::from_std(channel)?, first_frame, queued, routes).await
    };
    match conversation.await {
        Err(error) if !is_hang_up(&error) => Err(error),
        _ => {
            sleep(LAST_WORDS).await;
            bail!("the worker closed its channel")
        }
    }
}

async fn converse(
    channel: UnixStream,
    first_frame: Vec<u8>,
    mut queued: mpsc::UnboundedReceiver<Vec<u8>>,
    routes: &Routes,
) -> Result<()> {
    let (reader, mut writer) = channel.into_split();
    let mut frames = FramedRead::new(reader, FrameDecoder::default());
    writer.write_all(&first_frame).await?;
    let silent = |_| anyhow!("the worker was silent for {} s at its start", HANDSHAKE.as_secs());
    let first = timeout(HANDSHAKE, next_message(&mut frames)).await.map_err(silent)?;
    let Some((message, ..)) = first? else { return Ok(()) };
    check_ready(message)?;
    let write = async {
        while let Some(frame) = queued.recv().await {
            writer.write_all(&frame).await?;
        }
        Ok(())
    };
    let read = async {
        while let Some((message, bytes, contents)) = next_message(&mut frames).await? {
            deliver(routes, message, bytes, contents)?;
        }
        Ok(())
    };
    tokio::select! { biased; ended = read => ended, ended = write => ended }
}

/// The message, the size of its JSON, and the bytes that came with it.
async fn next_message(frames: &mut Frames) -> Result<Option<(FromWorker, usize, Bytes)>> {
    const GARBLED: &str = "the worker sent a garbled frame";
    let Some(frame) = frames.next().await.transpose().context(GARBLED)? else { return Ok(None) };
    let bytes = frame.json.len();
    let parse = move || Ok(Some((frame.message().context(GARBLED)?, bytes, frame.contents)));
    blocking_if_large(bytes, parse).await
}

fn deliver(routes: &Routes, message: FromWorker, bytes: usize, contents: Bytes) -> Result<()> {
    let (job, incoming) = match message {
        FromWorker::Ready { .. } => bail!("the worker said twice that it was ready"),
        FromWorker::Request { job, request } => (job, Incoming::Request { request, contents }),
        FromWorker::Done(done) => (done.job.clone(), Incoming::Done { done, bytes }),
    };
    // A late frame for a job that is over changes nothing.
    let Some(route) = lock(routes).get(&job).cloned() else { return Ok(()) };
    let is_full = matches!(route.try_send(incoming), Err(TrySendError::Full(_)));
    ensure!(!is_full, "the worker sent requests without waiting for their answers");
    Ok(())
}

fn is_hang_up(error: &anyhow::Error) -> bool {
    error.downcast_ref::<std::io::Error>().is_some_and(|error| error.raw_os_error().is_some())
}

fn check_ready(message: FromWorker) -> Result<()> {
    let FromWorker::Ready { version, bun } = message else {
        bail!("the worker sent a frame before it was ready")
    };
    let pinned = &pin().bun;
    ensure!(
        version == VERSION,
        "the worker speaks frame version {version}; run `notioncode setup`"
    );
    ensure!(bun == *pinned, "the worker runs on Bun {bun}, not {pinned}; check OPENCODE_MCP_BUN");
    Ok(())
}
