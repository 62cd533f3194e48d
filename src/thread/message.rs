//! What a thread's task can be asked, and what it shows of itself.

use std::sync::Arc;

use anyhow::{Context, Result};
use futures_util::future::BoxFuture;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use super::job::{Job, Observer, WorkReport};
use super::posting::Posting;
use super::processes::Process;
use crate::linux::Bounds;
use crate::process::{Command, Shell, Streams};
use crate::sandbox::{Launch, ProcessTree};
use crate::scope::Scope;
use crate::tools::Tool;
use crate::worker::WorkerConnection;

type Response<T> = oneshot::Sender<Result<T>>;
pub type Work = Box<dyn FnOnce(Arc<Job>) -> BoxFuture<'static, WorkReport> + Send>;

pub enum Message {
    Start {
        tool: &'static Tool,
        scope: Scope,
        observer: Observer,
        work: Work,
        job: Response<Arc<Job>>,
    },
    /// Answers with the jobs that are not over yet.
    CancelAll {
        reason: &'static str,
        open: Response<Vec<Arc<Job>>>,
    },
    /// Starts the sandboxes ahead of need, and counts as activity.
    Warm {
        posting: Arc<Posting>,
        is_spare: bool,
        span: tracing::Span,
    },
    ReleaseWorker,
    Close {
        reason: &'static str,
    },
    /// Also says whether it takes the place of one that died.
    Worker {
        posting: Arc<Posting>,
        worker: Response<(Arc<WorkerConnection>, bool)>,
    },
    Shell {
        posting: Arc<Posting>,
        streams: Streams,
        shell: Response<Arc<Shell>>,
    },
    /// One for a single command, outside the sandbox.
    OuterShell {
        launch: Box<Launch>,
        bounds: Bounds,
        shell: Response<Arc<Shell>>,
    },
    RequireRoom(Response<()>),
    AddProcess {
        command: Arc<Command>,
        title: String,
        streams: Streams,
        process: Response<Arc<Process>>,
    },
    FindProcess {
        id: String,
        process: Response<Arc<Process>>,
    },
    UnlistProcess {
        id: String,
    },
}

/// It holds at most a message for each call that is being served and each running job.
#[derive(Clone, Debug)]
pub struct Mailbox(pub mpsc::UnboundedSender<Message>);

/// A thread at one moment.
#[derive(Debug)]
pub struct Overview {
    /// Oldest first.
    pub jobs: Vec<Arc<Job>>,
    pub processes: Vec<Arc<Process>>,
    pub worker: WorkerState,
    /// Every sandbox that it has, the worker's included.
    pub trees: Vec<Arc<ProcessTree>>,
    /// `None` while it has a job or a running process.
    pub idle_since: Option<Instant>,
}

#[derive(Debug)]
pub enum WorkerState {
    /// The task has not run yet, and will start one.
    Expected,
    Started(Arc<ProcessTree>),
    Absent,
}

impl Mailbox {
    pub fn tell(&self, message: Message) {
        // A thread that has closed has nothing left to do.
        let _ = self.0.send(message);
    }

    /// The message is sent at once, so messages arrive in the order of the calls.
    pub fn ask<T, M: FnOnce(Response<T>) -> Message>(
        &self,
        message: M,
    ) -> impl Future<Output = Result<T>> + use<T, M> {
        let (answer, answered) = oneshot::channel();
        self.tell(message(answer));
        async { answered.await.ok().context("The thread has closed.")? }
    }
}
