//! What ties a chat turn's jobs to OpenCode: its rules, and the tools that only it can run.

use std::sync::{Arc, Mutex};

use serde_json::{Map, Value};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use crate::scope::Id;
use crate::tasks::lock;
use crate::tools::ToolResult;
use crate::worker::protocol::{HostRule, HostRules};

#[derive(Debug)]
pub struct HostTerms {
    rules: Mutex<Arc<HostRules>>,
    /// Those that the model may have the host run.
    pub tools: Vec<HostTool>,
    /// Those that the user's own rules would not bind.
    pub unbound_subagents: Vec<String>,
    pub calls: mpsc::Sender<HostCall>,
    /// Cancelled when the user's no ends the turn. No job starts work after that.
    pub halt: CancellationToken,
}

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct HostTool {
    pub name: String,
    #[serde(default)]
    pub description: String,
    #[serde(default, rename = "inputSchema")]
    pub input_schema: Value,
}

#[derive(Debug)]
pub struct HostCall {
    pub job_id: Id,
    pub tool: String,
    pub input: Map<String, Value>,
    pub outcome: oneshot::Sender<Result<ToolResult, String>>,
}

impl HostTerms {
    pub fn new(
        rules: HostRules,
        tools: Vec<HostTool>,
        unbound_subagents: Vec<String>,
        calls: mpsc::Sender<HostCall>,
        halt: CancellationToken,
    ) -> Self {
        Self { rules: Mutex::new(Arc::new(rules)), tools, unbound_subagents, calls, halt }
    }

    pub fn rules(&self) -> Arc<HostRules> {
        lock(&self.rules).clone()
    }

    pub fn set_approved(&self, approved: Vec<HostRule>) {
        Arc::make_mut(&mut lock(&self.rules)).approved = approved;
    }
}
