//! The one task that owns a thread's jobs, worker and processes.
//!
//! It never awaits the disk, a pipe or a grace period, so a cancel always gets through.

use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::time::Instant;

use super::crew::Crew;
use super::job::JobTable;
use super::message::{Message, Overview, WorkerState};
use super::processes::ProcessTable;
use crate::process::Streams;
use crate::tasks::sleep_until_some;

pub struct Task {
    inbox: mpsc::UnboundedReceiver<Message>,
    overview: watch::Sender<Overview>,
    jobs: JobTable,
    crew: Crew,
    processes: ProcessTable,
    /// How long a worker is kept with no job. `None` keeps it for good.
    worker_patience: Option<Duration>,
    last_job: Instant,
    is_spare: bool,
    is_closing: bool,
}

impl Task {
    pub fn new(
        inbox: mpsc::UnboundedReceiver<Message>,
        jobs: JobTable,
        crew: Crew,
        worker_patience: Option<Duration>,
    ) -> Self {
        let overview = Overview {
            jobs: Vec::new(),
            processes: Vec::new(),
            worker: WorkerState::Expected,
            trees: Vec::new(),
            idle_since: Some(Instant::now()),
        };
        Self {
            inbox,
            overview: watch::Sender::new(overview),
            jobs,
            crew,
            processes: ProcessTable::default(),
            worker_patience,
            last_job: Instant::now(),
            is_spare: false,
            is_closing: false,
        }
    }

    /// It closes when the task has ended, and every process of the thread is gone.
    pub fn overview(&self) -> watch::Receiver<Overview> {
        self.overview.subscribe()
    }

    pub async fn run(mut self) {
        while !(self.is_closing && self.jobs.is_idle()) {
            let was_working = !self.jobs.is_idle();
            let worker_expiry = self.worker_expiry();
            tokio::select! {
                biased;
                Some(message) = self.inbox.recv() => self.receive(message),
                () = self.jobs.step() => {}
                () = self.processes.step() => {}
                () = self.crew.step() => {}
                () = sleep_until_some(worker_expiry) => self.crew.release_worker(),
            }
            if was_working {
                self.last_job = Instant::now();
            }
            self.publish();
        }
        self.inbox.close();
        self.crew.gone().await;
    }

    /// An answer that nobody waits for any more is dropped.
    fn receive(&mut self, message: Message) {
        match message {
            Message::Start { .. } | Message::Warm { .. } if self.is_closing => {}
            Message::Start { tool, scope, observer, work, job } => {
                _ = job.send(Ok(self.jobs.start(tool, scope, observer, work)));
            }
            Message::CancelAll { reason, open } => {
                _ = open.send(Ok(self.jobs.cancel_all(reason)));
                self.touch();
            }
            Message::Warm { posting, is_spare, span } => {
                self.is_spare = is_spare;
                // If either cannot start, the first call that needs it says why.
                _ = span.in_scope(|| self.crew.worker(&posting));
                _ = self.crew.shell(&posting, Streams::OutputOnly);
                self.touch();
            }
            // A lasting turn may have started a job since this was asked for.
            Message::ReleaseWorker if !self.jobs.is_idle() => {}
            Message::ReleaseWorker => self.crew.release_worker(),
            Message::Close { reason } => {
                self.is_closing = true;
                self.jobs.cancel_all(reason);
                self.crew.dismiss();
            }
            Message::Worker { posting, worker } => {
                let connection = self.crew.worker(&posting);
                _ = worker.send(connection.map(|connection| (connection, self.crew.take_loss())));
            }
            Message::Shell { posting, streams, shell } => {
                _ = shell.send(self.crew.shell(&posting, streams));
            }
            Message::OuterShell { launch, bounds, shell } => {
                _ = shell.send(self.crew.outer_shell(*launch, bounds))
            }
            Message::RequireRoom(room) => _ = room.send(self.processes.require_room()),
            Message::AddProcess { command, title, streams, process } => {
                _ = process.send(self.processes.add(command, &title, streams));
            }
            Message::FindProcess { id, process } => _ = process.send(self.processes.find(&id)),
            Message::UnlistProcess { id } => self.processes.unlist(&id),
        }
    }

    fn worker_expiry(&self) -> Option<Instant> {
        let is_unused = self.jobs.is_idle() && !self.is_spare && self.crew.worker_tree().is_some();
        self.worker_patience.filter(|_| is_unused).map(|patience| self.last_job + patience)
    }

    /// The thread's idle time starts again.
    fn touch(&mut self) {
        self.last_job = Instant::now();
        self.overview.send_modify(|overview| overview.idle_since = None);
    }

    fn publish(&mut self) {
        let is_idle = self.jobs.is_idle() && self.processes.running().next().is_none();
        // While a process runs, later commands must join it in its sandbox.
        if is_idle && self.crew.worker_tree().is_none() {
            self.crew.release_shell();
        }
        self.overview.send_modify(|overview| {
            overview.jobs.clear();
            overview.jobs.extend(self.jobs.jobs().cloned());
            overview.processes = self.processes.listed().cloned().collect();
            overview.trees = self.crew.trees().to_vec();
            overview.worker = match self.crew.worker_tree() {
                Some(tree) => WorkerState::Started(tree.clone()),
                None => WorkerState::Absent,
            };
            overview.idle_since = is_idle.then(|| overview.idle_since.unwrap_or_else(Instant::now));
        });
    }
}
