//! Puts jobs on record in batches, off the path of a call.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use secrecy::{ExposeSecret, SecretString};
use serde_json::{Map, Value};

use super::job::{Decision, Job, JobView};
use crate::config::Approver;
use crate::history::{Entry, Workspace};
use crate::secrets::Mask;
use crate::tasks::{blocking, lock};
use crate::tools::{Tool, clip};

/// Long enough that a quick job is written once.
const BATCH_DELAY: Duration = Duration::from_millis(25);
/// A busy database must not hold up whoever asks for the status.
const CATCH_UP: Duration = Duration::from_secs(1);
const SUMMARY_BYTES: usize = 400;

#[derive(Clone, Debug)]
pub struct Recorder(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    secrets: Vec<SecretString>,
    /// By job id. Bounded by how many jobs can end while one batch is written.
    waiting: Mutex<HashMap<String, (Arc<Workspace>, Entry)>>,
    /// Keeps batches in order.
    writing: tokio::sync::Mutex<()>,
}

impl Recorder {
    pub fn new(secrets: Vec<SecretString>) -> Self {
        Self(Arc::new(Shared {
            secrets,
            waiting: Mutex::default(),
            writing: tokio::sync::Mutex::default(),
        }))
    }

    /// Our own tokens.
    pub fn secrets(&self) -> &[SecretString] {
        &self.0.secrets
    }

    /// The arguments in brief, without secrets.
    pub fn summary(&self, tool: &Tool, input: &Map<String, Value>, mask: &Mask) -> String {
        let mut summary = tool.summarize(input);
        mask.apply(&mut summary);
        for secret in &self.0.secrets {
            summary = summary.replace(secret.expose_secret(), "[secret]");
        }
        clip(&summary, SUMMARY_BYTES)
    }

    pub fn record(&self, workspace: &Arc<Workspace>, job: &Job, view: &JobView, summary: &str) {
        let approver = match view.decision {
            Some(Decision::AllowedBy(Approver::Client)) => Some("client"),
            Some(Decision::AllowedBy(Approver::Operator)) => Some("operator"),
            _ => None,
        };
        let outcome = match view.decision.filter(|_| view.status.is_final()) {
            Some(Decision::Rejected) => "rejected",
            Some(Decision::Unanswered) => "unanswered",
            _ => view.status.name(),
        };
        let entry = Entry {
            job: job.reference(),
            time: view.created_at,
            tool: view.tool.name.to_owned(),
            summary: summary.to_owned(),
            approver: approver.map(str::to_owned),
            outcome: outcome.to_owned(),
            exit: view.exit.clone(),
        };
        let mut waiting = lock(&self.0.waiting);
        if waiting.is_empty() {
            let recorder = self.clone();
            tokio::spawn(async move {
                tokio::time::sleep(BATCH_DELAY).await;
                recorder.flush().await;
            });
        }
        waiting.insert(entry.job.job_id.clone(), (workspace.clone(), entry));
    }

    /// Writes what is waiting now, and gives that a moment to finish.
    pub async fn catch_up(&self) {
        let recorder = self.clone();
        let _ = tokio::time::timeout(CATCH_UP, tokio::spawn(async move { recorder.flush().await }))
            .await;
    }

    pub async fn flush(&self) {
        let _writing = self.0.writing.lock().await;
        let mut batch: Vec<_> = std::mem::take(&mut *lock(&self.0.waiting)).into_values().collect();
        if batch.is_empty() {
            return;
        }
        blocking(move || {
            batch.sort_by_key(|(workspace, entry)| (Arc::as_ptr(workspace), entry.time));
            for group in batch.chunk_by(|(one, _), (other, _)| Arc::ptr_eq(one, other)) {
                let entries: Vec<_> = group.iter().map(|(_, entry)| entry.clone()).collect();
                if let Err(error) = group[0].0.record(&entries) {
                    tracing::error!("cannot record {} jobs: {error:#}", entries.len());
                }
            }
        })
        .await;
    }
}
