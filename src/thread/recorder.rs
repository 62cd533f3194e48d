//! Puts jobs on record in batches, off the path of a call.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use secrecy::{ExposeSecret, SecretString};
use serde_json::{Map, Value};

use super::claim::Claim;
use crate::history::Entry;
use crate::tasks::{blocking, lock};
use crate::tools::clip;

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
    waiting: Mutex<HashMap<String, (Arc<Claim>, Entry)>>,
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

    /// The arguments in brief, without our secrets.
    pub fn summary(&self, input: &Map<String, Value>) -> String {
        let text = |field| input.get(field).and_then(Value::as_str);
        let summary = match (text("patchText"), input.get("todos").and_then(Value::as_array)) {
            (Some(patch), _) => {
                let files =
                    patch.lines().filter_map(|line| line.strip_prefix("*** ")?.split_once(": "));
                files.map(|(_, path)| path.trim()).take(50).collect::<Vec<_>>().join(", ")
            }
            (_, Some(todos)) => format!("{} todos", todos.len()),
            _ => {
                let fields = [
                    "command",
                    "operation",
                    "pattern",
                    "filePath",
                    "path",
                    "url",
                    "process_id",
                    "input",
                ];
                fields.into_iter().filter_map(text).collect::<Vec<_>>().join(" ")
            }
        };
        let redact =
            |text: String, secret: &SecretString| text.replace(secret.expose_secret(), "[secret]");
        clip(&self.0.secrets.iter().fold(summary, redact), SUMMARY_BYTES)
    }

    pub fn record(&self, claim: &Arc<Claim>, entry: Entry) {
        let mut waiting = lock(&self.0.waiting);
        if waiting.is_empty() {
            let recorder = self.clone();
            tokio::spawn(async move {
                tokio::time::sleep(BATCH_DELAY).await;
                recorder.flush().await;
            });
        }
        waiting.insert(entry.job.job_id.clone(), (claim.clone(), entry));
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
            batch.sort_by_key(|(claim, entry)| (Arc::as_ptr(claim), entry.time));
            for group in batch.chunk_by(|(one, _), (other, _)| Arc::ptr_eq(one, other)) {
                let entries: Vec<_> = group.iter().map(|(_, entry)| entry.clone()).collect();
                if let Err(error) = group[0].0.workspace.record(&entries) {
                    tracing::error!("cannot record {} jobs: {error:#}", entries.len());
                }
            }
        })
        .await;
    }
}
