//! The two sandboxes that work for a thread: its worker's, and its commands'.

use std::sync::{Arc, Weak};

use anyhow::Result;

use super::posting::Posting;
use crate::linux::{Bounds, Level};
use crate::process::{Shell, Streams};
use crate::sandbox::{Launch, Lifespan, ProcessTree};
use crate::worker::WorkerConnection;

/// Starts sandboxes. Each call returns at once, and the start goes on in the background.
pub trait Starter: Send + Sync {
    fn worker(&self, posting: Arc<Posting>, lifespan: &Lifespan) -> Result<Arc<WorkerConnection>>;
    fn shell(&self, posting: Arc<Posting>, lifespan: &Lifespan) -> Result<Arc<Shell>>;
}

pub struct Crew {
    starter: Box<dyn Starter>,
    lifespan: Lifespan,
    posting: Weak<Posting>,
    worker: Option<Arc<WorkerConnection>>,
    shell: Option<Arc<Shell>>,
    /// Every sandbox that is not gone yet, old ones too.
    trees: Vec<Arc<ProcessTree>>,
    /// Whether the last worker died, and the model has not been told.
    has_lost_worker: bool,
}

impl Crew {
    pub fn new(starter: impl Starter + 'static) -> Self {
        Self {
            starter: Box::new(starter),
            lifespan: Lifespan::default(),
            posting: Weak::new(),
            worker: None,
            shell: None,
            trees: Vec::new(),
            has_lost_worker: false,
        }
    }

    pub fn worker(&mut self, posting: &Arc<Posting>) -> Result<Arc<WorkerConnection>> {
        self.take_posting(posting);
        self.notice_loss();
        if let Some(worker) = &self.worker {
            return Ok(worker.clone());
        }
        let worker = self.starter.worker(posting.clone(), &self.lifespan)?;
        self.add_tree(&worker.tree);
        Ok(self.worker.insert(worker).clone())
    }

    pub fn shell(&mut self, posting: &Arc<Posting>, streams: Streams) -> Result<Arc<Shell>> {
        self.take_posting(posting);
        if let Some(shell) = self.shell.as_ref().filter(|shell| shell.can_run(streams)) {
            return Ok(shell.clone());
        }
        let shell = self.starter.shell(posting.clone(), &self.lifespan)?;
        self.add_tree(&shell.tree);
        Ok(self.shell.insert(shell).clone())
    }

    /// No other command shares it, and it ends with the thread like the rest.
    pub fn outer_shell(&mut self, launch: Launch, bounds: Bounds) -> Result<Arc<Shell>> {
        let shell = Shell::start(Level::Off, bounds, async { Ok(launch) }, &self.lifespan)?;
        self.add_tree(&shell.tree);
        Ok(shell)
    }

    /// Whether a worker has died since this was last asked.
    pub fn take_loss(&mut self) -> bool {
        std::mem::take(&mut self.has_lost_worker)
    }

    /// It ends once no job uses it, and the next call starts another without remark.
    pub fn release_worker(&mut self) {
        self.worker = None;
    }

    /// It ends once nothing runs in it.
    pub fn release_shell(&mut self) {
        self.shell = None;
    }

    pub fn worker_tree(&self) -> Option<&Arc<ProcessTree>> {
        self.worker.as_ref().map(|worker| &worker.tree)
    }

    pub fn trees(&self) -> &[Arc<ProcessTree>] {
        &self.trees
    }

    /// Waits for the worker to die. Cancel-safe.
    pub async fn step(&mut self) {
        let Some(worker) = &self.worker else { return std::future::pending().await };
        worker.tree.gone().await;
        self.notice_loss();
    }

    /// Ends every sandbox, and any that would start later.
    pub fn dismiss(&self) {
        self.lifespan.closing.cancel();
        self.lifespan.tasks.close();
    }

    /// After `dismiss`, waits until every process is gone.
    pub async fn gone(&self) {
        self.lifespan.tasks.wait().await;
    }

    fn notice_loss(&mut self) {
        let dead = self.worker.take_if(|worker| worker.tree.cause().is_some());
        self.has_lost_worker |= dead.is_some();
    }

    fn take_posting(&mut self, posting: &Arc<Posting>) {
        if self.posting.as_ptr() != Arc::as_ptr(posting) {
            self.posting = Arc::downgrade(posting);
            self.release_worker();
            self.release_shell();
        }
    }

    fn add_tree(&mut self, tree: &Arc<ProcessTree>) {
        self.trees.retain(|tree| !tree.is_gone());
        self.trees.push(tree.clone());
    }
}
