//! Takes what the plugin reports while a turn runs: the user's answers, and its tools' results.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::oneshot;

use crate::engine::{Consent, Engine};
use crate::refusal::Refusal;
use crate::scope::Id;
use crate::tasks::lock;
use crate::thread::HostTerms;
use crate::tools::{Attachment, ToolResult};
use crate::worker::protocol::HostRule;

/// How the host words a plain no to one of its own tools.
const REJECTED: &str = "The user rejected permission to use this specific tool call.";
const UNSEEN: &str = "OpenCode showed me no prompt for this, so I could not answer. Its session's \
                      rules keep it from asking.";

#[derive(Debug, Serialize, Deserialize)]
pub struct HostReport {
    pub owner_id: Id,
    pub session_id: Id,
    /// All that the user has answered with "always" so far.
    approved: Vec<HostRule>,
    news: Option<HostNews>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum HostNews {
    Allowed {
        permission_id: String,
    },
    Rejected {
        permission_id: String,
        reason: Option<String>,
    },
    /// The host settled every form of the request by itself.
    Unseen {
        permission_id: String,
    },
    Completed {
        call_id: String,
        output: String,
        #[serde(default)]
        attachments: Vec<HostFile>,
    },
    Error {
        call_id: String,
        error: String,
    },
}

#[derive(Debug, Serialize, Deserialize)]
struct HostFile {
    mime: String,
    url: String,
}

type Outcome = oneshot::Sender<Result<ToolResult, String>>;

/// One turn's.
pub struct TurnDesk {
    pub terms: Arc<HostTerms>,
    continues_on_deny: bool,
    /// The calls that the host is running, by their job's id.
    running: Mutex<HashMap<String, Outcome>>,
}

/// Those of the running turns, by owner and session.
#[derive(Default)]
pub struct Desks(Mutex<HashMap<(Id, Id), Weak<TurnDesk>>>);

impl Desks {
    /// It takes reports until it is dropped.
    pub fn open(
        &self,
        key: (Id, Id),
        terms: Arc<HostTerms>,
        continues_on_deny: bool,
    ) -> Arc<TurnDesk> {
        let desk = Arc::new(TurnDesk { terms, continues_on_deny, running: Mutex::default() });
        let mut desks = lock(&self.0);
        desks.retain(|_, desk| desk.strong_count() > 0);
        desks.insert(key, Arc::downgrade(&desk));
        desk
    }

    /// A report for a turn that has ended is dropped.
    pub async fn take(&self, engine: &Engine, report: HostReport) -> Result<(), Refusal> {
        let HostReport { owner_id, session_id, approved, news } = report;
        let desk = lock(&self.0).get(&(owner_id, session_id)).and_then(Weak::upgrade);
        let Some(desk) = desk else { return Ok(()) };
        desk.terms.set_approved(approved);
        match news {
            Some(news) => desk.take(engine, news).await,
            None => Ok(()),
        }
    }
}

impl TurnDesk {
    pub fn expect(&self, job_id: &Id, outcome: Outcome) {
        let mut running = lock(&self.running);
        running.retain(|_, outcome| !outcome.is_closed());
        running.insert(job_id.to_string(), outcome);
    }

    async fn take(&self, engine: &Engine, news: HostNews) -> Result<(), Refusal> {
        match news {
            HostNews::Allowed { permission_id } => {
                engine.approve(&permission_id, Consent::Once, None).await?;
            }
            HostNews::Rejected { permission_id, reason } => {
                if reason.is_none() {
                    self.halt();
                }
                engine.approve(&permission_id, Consent::Reject, reason.as_deref()).await?;
            }
            HostNews::Unseen { permission_id } => {
                engine.approve(&permission_id, Consent::Reject, Some(UNSEEN)).await?;
            }
            HostNews::Completed { call_id, output, attachments } => {
                let mut result = ToolResult::new(String::new(), output, json!({}));
                let inline = attachments.into_iter().filter(|file| file.url.starts_with("data:"));
                result.attachments =
                    inline.map(|HostFile { mime, url }| Attachment { mime, url }).collect();
                self.finish(&call_id, Ok(result));
            }
            HostNews::Error { call_id, error } => {
                if error == REJECTED {
                    self.halt();
                }
                self.finish(&call_id, Err(error));
            }
        }
        Ok(())
    }

    /// In OpenCode, a no without a reason ends the turn.
    fn halt(&self) {
        if !self.continues_on_deny {
            self.terms.halt.cancel();
        }
    }

    fn finish(&self, call_id: &str, outcome: Result<ToolResult, String>) {
        if let Some(waiting) = lock(&self.running).remove(call_id) {
            // Its job may have been stopped.
            let _ = waiting.send(outcome);
        }
    }
}
