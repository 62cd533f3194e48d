//! What a job's work has to hand, and the few things that every kind of work does.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use serde_json::{Map, Value};
use tokio::sync::watch;

use crate::sandbox::ProcessTree;
use crate::scope::Id;
use crate::tasks::blocking_if_large;
use crate::thread::claim::Claim;
use crate::thread::job::{Job, PermissionRequest, Question, Reply};
use crate::thread::message::{Address, Overview};
use crate::thread::outfit::Outfit;
use crate::thread::posting::Posting;
use crate::thread::precautions::Precautions;
use crate::thread::read_versions::ReadVersions;
use crate::thread::services::Services;
use crate::thread::slots::Permits;
use crate::tools::budget::rough_value_size;

/// What the jobs of one thread share.
#[derive(Debug)]
pub struct Belongings {
    pub services: Arc<Services>,
    pub address: Address,
    pub overview: watch::Receiver<Overview>,
    pub outfit: Arc<Outfit>,
    pub read_versions: ReadVersions,
    pub precautions: Arc<Precautions>,
}

/// A call that has been admitted.
pub struct Assignment {
    pub thread: Arc<Belongings>,
    pub claim: Arc<Claim>,
    pub permits: Permits,
    pub input: Map<String, Value>,
}

pub struct JobContext {
    pub thread: Arc<Belongings>,
    pub claim: Arc<Claim>,
    pub job: Arc<Job>,
    pub permits: Permits,
    /// Lines for the model, ahead of the worker's own.
    pub notes: Vec<String>,
}

/// A job's work while a worker takes part in it.
pub struct WorkerCall<'a> {
    pub context: &'a mut JobContext,
    pub posting: &'a Arc<Posting>,
    pub worker: &'a Arc<ProcessTree>,
}

impl Belongings {
    pub fn new(
        services: Arc<Services>,
        address: Address,
        overview: watch::Receiver<Overview>,
        outfit: Arc<Outfit>,
    ) -> Self {
        let read_versions = ReadVersions::default();
        Self { services, address, overview, outfit, read_versions, precautions: Arc::default() }
    }
}

impl JobContext {
    /// Fails if the job is stopped first.
    pub async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        self.job.stopping.run_until_cancelled(work).await.ok_or_else(stopped)
    }

    /// Returns once someone has allowed it.
    async fn ask(&mut self, request: PermissionRequest) -> Result<()> {
        let services = self.thread.services.clone();
        let approver = self.claim.approver(&services);
        let brief_bytes = services.settings.limits.event_bytes / 8;
        let bytes = rough_value_size(&request.metadata);
        let question =
            blocking_if_large(bytes, move || Question::new(request, approver, brief_bytes)).await;
        // Requests that nobody answers must not keep other threads from working.
        let yielded = self.permits.yield_server();
        if self.job.ask(question).await.ok_or_else(stopped)? == Reply::Reject {
            bail!("Permission was rejected, so nothing was done. Do not ask for the same again.");
        }
        if let Some(entrance) = yielded {
            let permit = self.unless_stopped(entrance.enter()).await?;
            self.permits.regain_server(permit.context("The server is shutting down.")?);
        }
        Ok(())
    }
}

impl WorkerCall<'_> {
    /// Fails if the job is stopped, or the worker goes, first.
    pub async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        tokio::select! {
            biased;
            () = self.worker.gone() => Err(stopped()),
            value = self.context.unless_stopped(work) => value,
        }
    }

    pub async fn ask(
        &mut self,
        permission: String,
        patterns: Vec<String>,
        metadata: Value,
    ) -> Result<()> {
        let request = PermissionRequest { id: Id::mint("per"), permission, patterns, metadata };
        tokio::select! {
            biased;
            () = self.worker.gone() => Err(stopped()),
            allowed = self.context.ask(request) => allowed,
        }
    }
}

pub fn stopped() -> anyhow::Error {
    anyhow!("The job was stopped.")
}
