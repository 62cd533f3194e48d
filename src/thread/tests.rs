//! A thread's task, with paused time. Its sandboxes never get past their start.

use std::collections::BTreeMap;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::FutureExt;
use tempfile::TempDir;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep};

use super::crew::{Crew, Starter};
use super::job::{Job, JobStatus, JobTable, WorkReport};
use super::message::{Mailbox, Message, Overview, WorkerState};
use super::posting::Posting;
use super::task::Task;
use crate::linux::Level;
use crate::process::{Command, Shell, Streams};
use crate::sandbox::{Confinement, Lifespan, ProcessTree, SandboxSettings};
use crate::scope::{Id, Scope};
use crate::tools::TOOLS;
use crate::worker::WorkerConnection;

const PATIENCE: Duration = Duration::from_secs(30);
const JOB_LIMIT: Duration = Duration::from_secs(600);

struct NeverReady;

impl Starter for NeverReady {
    fn worker(&self, _: Arc<Posting>, lifespan: &Lifespan) -> Result<Arc<WorkerConnection>> {
        WorkerConnection::start(pending(), lifespan)
    }

    fn shell(&self, _: Arc<Posting>, lifespan: &Lifespan) -> Result<Arc<Shell>> {
        Shell::start(Level::Off, Default::default(), pending(), lifespan)
    }
}

struct Bench {
    address: Mailbox,
    overview: watch::Receiver<Overview>,
    posting: Arc<Posting>,
    folder: TempDir,
}

impl Bench {
    fn new(is_spare: bool) -> Self {
        let (address, inbox) = mpsc::unbounded_channel();
        let jobs = JobTable::new(JOB_LIMIT, 8, false);
        let task = Task::new(inbox, jobs, Crew::new(NeverReady), Some(PATIENCE));
        let overview = task.overview();
        tokio::spawn(task.run());
        let folder = TempDir::new().unwrap();
        let bench = Self { address: Mailbox(address), overview, posting: posting(&folder), folder };
        let posting = bench.posting.clone();
        bench.address.tell(Message::Warm { posting, is_spare, span: tracing::Span::none() });
        bench
    }

    /// A job that works until it is stopped.
    async fn start(&self) -> Result<Arc<Job>> {
        let id = Id::fixed("id");
        let scope = Scope { env_id: id.clone(), thread_id: id.clone(), turn_id: id };
        let work = |job: Arc<Job>| {
            async move {
                job.stopping.cancelled().await;
                WorkReport::default()
            }
            .boxed()
        };
        let start = |job| Message::Start {
            tool: &TOOLS[0],
            scope,
            observer: Box::new(|_, _, _| {}),
            work: Box::new(work),
            job,
        };
        self.address.ask(start).await
    }

    /// Also says whether it takes the place of one that died.
    async fn worker(&self) -> (Arc<ProcessTree>, bool) {
        let posting = self.posting.clone();
        let (worker, is_fresh) =
            self.address.ask(|worker| Message::Worker { posting, worker }).await.unwrap();
        (worker.tree.clone(), is_fresh)
    }

    async fn shell(&self) -> Arc<Shell> {
        let posting = self.posting.clone();
        let streams = Streams::Pipes;
        self.address.ask(|shell| Message::Shell { posting, streams, shell }).await.unwrap()
    }

    async fn add(&self, command: Command) -> Result<String> {
        let title = "sleep".to_owned();
        let streams = Streams::Pipes;
        let command = Arc::new(command);
        let added = |process| Message::AddProcess { command, title, streams, process };
        Ok(self.address.ask(added).await?.id.clone())
    }

    async fn until(&mut self, condition: impl FnMut(&Overview) -> bool) {
        self.overview.wait_for(condition).await.unwrap();
    }
}

fn posting(folder: &TempDir) -> Arc<Posting> {
    let root = folder.path().canonicalize().unwrap();
    let settings = SandboxSettings::plain();
    let confinement = Confinement::new(&root, &settings, BTreeMap::new(), root.join("cache"));
    Arc::new(Posting { confinement: confinement.unwrap(), orders: Default::default() })
}

#[tokio::test(start_paused = true)]
async fn an_idle_thread_lets_go_of_both_sandboxes_but_not_while_it_has_a_job() {
    let bench = Bench::new(false);
    let started = Instant::now();
    let job = bench.start().await.unwrap();
    let (worker, _) = bench.worker().await;
    let shell = bench.shell().await.tree.clone();
    sleep(PATIENCE * 3).await;
    job.cancel("a test");
    worker.gone().await;
    shell.gone().await;
    assert_eq!(started.elapsed(), PATIENCE * 4);
    assert!(!bench.worker().await.1);
}

#[tokio::test(start_paused = true)]
async fn a_spare_keeps_its_worker() {
    let bench = Bench::new(true);
    let (worker, _) = bench.worker().await;
    sleep(PATIENCE * 100).await;
    assert_eq!(worker.cause(), None);
}

#[tokio::test(start_paused = true)]
async fn a_process_keeps_its_sandbox_and_its_place_but_no_worker() {
    let mut bench = Bench::new(false);
    let (command, follower) = Command::new(None);
    bench.add(command).await.unwrap();
    let shell = bench.shell().await.tree.clone();
    bench.until(|overview| matches!(overview.worker, WorkerState::Absent)).await;
    sleep(PATIENCE * 100).await;
    assert_eq!(shell.cause(), None);
    assert_eq!(bench.overview.borrow().idle_since, None);

    follower.finish(Default::default());
    shell.gone().await;
    let overview = bench.overview.borrow();
    assert_eq!(overview.idle_since, Some(Instant::now()));
    assert_eq!(overview.processes.len(), 1, "its last output has not been read");
}

#[tokio::test(start_paused = true)]
async fn the_death_of_a_worker_is_told_once_and_spares_the_processes() {
    let bench = Bench::new(false);
    let (command, _follower) = Command::new(None);
    let id = bench.add(command).await.unwrap();
    let shell = bench.shell().await.tree.clone();
    bench.worker().await.0.stop("it crashed");
    assert!(bench.worker().await.1);
    assert!(!bench.worker().await.1);
    let process = bench.address.ask(|process| Message::FindProcess { id, process }).await;
    assert!(process.unwrap().command.is_running());
    assert_eq!(shell.cause(), None);
}

#[tokio::test(start_paused = true)]
async fn a_new_posting_gets_new_sandboxes_and_an_old_one_lasts_while_it_is_used() {
    let mut bench = Bench::new(false);
    let (old_worker, _) = bench.worker().await;
    let old_shell = bench.shell().await;
    assert!(Arc::ptr_eq(&old_shell, &bench.shell().await));
    bench.posting = posting(&bench.folder);
    assert!(!Arc::ptr_eq(&old_shell, &bench.shell().await));
    old_worker.gone().await;
    assert!(!bench.worker().await.1);

    let old_tree = old_shell.tree.clone();
    assert_eq!(old_tree.cause(), None);
    drop(old_shell);
    old_tree.gone().await;
}

#[tokio::test(start_paused = true)]
async fn there_is_a_limit_on_running_processes_and_on_ended_ones() {
    let mut bench = Bench::new(false);
    for _ in 0..3 {
        let mut followers = Vec::new();
        for _ in 0..16 {
            let (command, follower) = Command::new(None);
            bench.add(command).await.unwrap();
            followers.push(follower);
        }
        assert!(bench.add(Command::new(None).0).await.is_err());
        for follower in followers {
            follower.finish(Default::default());
        }
        bench
            .until(|overview| overview.idle_since.is_some() && overview.processes.len() == 16)
            .await;
    }
}

#[tokio::test(start_paused = true)]
async fn closing_settles_every_job_and_outlasts_every_sandbox() {
    let mut bench = Bench::new(false);
    let job = bench.start().await.unwrap();
    let (worker, _) = bench.worker().await;
    let shell = bench.shell().await;
    bench.address.tell(Message::Close { reason: "its owner left" });
    assert!(bench.start().await.is_err());
    while bench.overview.changed().await.is_ok() {}
    assert_eq!(job.status(), JobStatus::Cancelled);
    assert!(worker.is_gone() && shell.tree.is_gone());
}
