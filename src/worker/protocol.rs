//! What crosses a worker's channel, as frames. `adapter/worker/protocol.ts` is the other side.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::config::{Policy, Rules};
use crate::history::ChangeLimits;
use crate::process::Invocation;
use crate::search::SearchQuery;
use crate::secrets::SecretNames;
use crate::tools::ToolResult;

pub const VERSION: u32 = 1;

#[derive(Debug, Serialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum ToWorker<'a> {
    Start {
        version: u32,
        settings: &'a WorkerSettings<'a>,
    },
    Call {
        job: &'a str,
        tool: &'a str,
        input: &'a Map<String, Value>,
        #[serde(rename = "secretFiles")]
        secret_files: &'a [String],
        #[serde(rename = "hostRules", skip_serializing_if = "Option::is_none")]
        host_rules: Option<&'a HostRules>,
    },
    Cancel {
        job: &'a str,
    },
    Answer {
        job: &'a str,
        value: Value,
        #[serde(skip_serializing_if = "Option::is_none")]
        error: Option<String>,
    },
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkerSettings<'a> {
    pub root: &'a Path,
    pub home: &'a Path,
    pub files: Areas<'a>,
    pub private: &'a [PathBuf],
    pub secret_names: SecretNames,
    pub commands: Vec<String>,
    pub sandboxed: bool,
    pub network: bool,
    pub policy: Policy,
    pub rules: &'a [Rules],
    pub starters_rules: &'a Rules,
    pub lsp: &'a Value,
    pub formatter: &'a Value,
    pub ripgrep: &'a Path,
    pub own_ports: &'a [u16],
    pub user_agent: &'a str,
    pub reply_bytes: usize,
    pub attachment_bytes: usize,
    pub change_limits: ChangeLimits,
}

/// The rules that a chat turn brings from OpenCode. The worker matches them.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct HostRules {
    pub agent: String,
    /// What OpenCode's patterns for paths are relative to.
    pub worktree: PathBuf,
    /// As OpenCode has merged them for this agent and session.
    pub in_force: Vec<HostRule>,
    /// What the agent has before any configuration.
    pub stock: Vec<HostRule>,
    /// Those of the user's own configuration, which a project's may only tighten.
    pub users_own: Vec<HostRule>,
    /// What the user has answered with "always".
    pub approved: Vec<HostRule>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostRule {
    pub permission: String,
    pub pattern: String,
    pub action: String,
}

#[derive(Debug, Serialize)]
pub struct Areas<'a> {
    pub read: &'a [PathBuf],
    pub write: &'a [PathBuf],
}

#[derive(Debug, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum FromWorker {
    Ready { version: u32, bun: String },
    Request { job: String, request: WorkerRequest },
    Done(Done),
}

#[derive(Debug, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum WorkerRequest {
    Ask { permission: String, patterns: Vec<String>, metadata: Value, commands: Option<Commands> },
    Show(Show),
    Commit(Commit),
    Formatted,
    Run(RunRequest),
    Decode { charset: String },
    Reach { url: String, ruled: bool },
    Narrow(SearchQuery),
}

/// A tool is about to show files, of which some may be secret.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Show {
    /// Those that may be.
    pub files: Vec<ShownFile>,
    pub target_count: usize,
    /// Of all the targets.
    pub patterns: Vec<String>,
    /// Whether the rules want someone asked.
    pub ask: bool,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ShownFile {
    pub path: PathBuf,
    pub pattern: String,
    /// Whether one of the operator's rules allows it, by more than a wildcard.
    pub is_allowed_by_rule: bool,
}

/// What a person's grants must cover, for a line to run without a question.
#[derive(Debug, Deserialize)]
#[serde(untagged)]
pub enum Commands {
    /// The simple commands that the rules do not allow, and upstream's patterns for "always".
    Plain { asked: Vec<String>, prefixes: Vec<String> },
    /// Its words do not show its effect, so no pattern vouches for it.
    Opaque { line: String },
}

/// A command that has been judged.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RunRequest {
    pub invocation: Invocation,
    pub timeout_milliseconds: f64,
    /// `None` for a formatter, whose output nobody reads and whose children must not outlive it.
    pub save_to: Option<PathBuf>,
}

#[derive(Debug, Deserialize)]
pub struct Commit {
    pub files: Vec<ProposedFile>,
    pub patterns: Vec<String>,
    /// Whether the rules want someone asked.
    pub ask: bool,
    /// Whether the new content was made without regard to the old.
    pub overwrite: bool,
}

#[derive(Debug, Deserialize)]
pub struct ProposedFile {
    pub path: PathBuf,
    pub base: Option<String>,
    /// How many of the base's bytes stay at its start and at its end, round those that are sent.
    pub kept: [usize; 2],
    /// How many of the frame's contents are this file's. `None` deletes it.
    pub length: Option<usize>,
    pub mode: Option<u32>,
    pub moved_from: Option<PathBuf>,
}

#[derive(Debug, Default, Deserialize)]
pub struct Done {
    pub job: String,
    pub result: Option<ToolResult>,
    pub error: Option<String>,
    pub notes: Vec<String>,
    pub seen: Option<Seen>,
}

#[derive(Debug, Deserialize)]
pub struct Seen {
    pub path: PathBuf,
    pub version: String,
}
