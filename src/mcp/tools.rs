//! The tool list: upstream's tools as they describe themselves, and ours.

use rmcp::model::{JsonObject, Tool, ToolAnnotations};
use serde_json::{Value, json};

use crate::config::{Approver, MAX_WAIT_SECONDS};
use crate::runtime::ToolSpec;
use crate::thread::{Mode, PROCESS_IO, PROCESS_START, PROCESS_STOP, Services};

pub const INFO: &str = "opencode_native_info";
pub const JOB_LIST: &str = "opencode_job_list";
pub const JOB_RESULT: &str = "opencode_job_result";
pub const JOB_CANCEL: &str = "opencode_job_cancel";
pub const PENDING: &str = "opencode_permissions_pending";
pub const REPLY: &str = "opencode_permission_reply";

pub const IDS: [&str; 3] = ["env_id", "thread_id", "turn_id"];

#[derive(Debug)]
pub struct Catalog {
    pub tools: Vec<Tool>,
    /// The names of upstream's tools.
    pub native: Vec<String>,
}

impl Catalog {
    pub fn new(host: &Services, specs: &[ToolSpec]) -> Self {
        let shared = host.mode == Mode::Shared;
        let specs = || specs.iter().filter(|spec| spec.name != "lsp" || host.settings.lsp != false);
        let native = specs().map(|spec| {
            let mut schema = spec.input_schema.clone();
            // It is the default dialect, and some clients refuse the keyword.
            schema.shift_remove("$schema");
            let schema =
                if shared { object(json!({"arguments": schema}), &["arguments"]) } else { schema };
            (spec.name.clone(), spec.description.clone(), schema)
        });
        let own = own_tools()
            .into_iter()
            .filter(|(name, ..)| *name != REPLY || host.settings.approver == Approver::Client);
        let own = own
            .map(|(name, description, schema)| (name.to_owned(), description.to_owned(), schema));
        let tools = native.chain(own).map(|(name, description, schema)| {
            let annotations = annotations(&name);
            Tool::new(name, description, if shared { with_ids(schema) } else { schema })
                .with_annotations(annotations)
        });
        Self { tools: tools.collect(), native: specs().map(|spec| spec.name.clone()).collect() }
    }

    pub fn has(&self, name: &str) -> bool {
        self.tools.iter().any(|tool| tool.name == name)
    }
}

/// Every word here costs the model context on every turn.
fn own_tools() -> [(&'static str, &'static str, JsonObject); 9] {
    let text = json!({"type": "string"});
    let wait = json!({"type": "number", "minimum": 0, "maximum": MAX_WAIT_SECONDS});
    let none = || object(json!({}), &[]);
    let reply = json!({"job_id": text, "permission_id": text, "reply": {"type": "string", "enum": ["once", "reject"]}});
    [
        (INFO, "Show the project directory, the tools and their OpenCode version.", none()),
        (
            JOB_LIST,
            "List jobs and processes. Use it after a lost reply, instead of calling again.",
            none(),
        ),
        (
            JOB_RESULT,
            "Wait for a job and get its result.",
            object(json!({"job_id": text, "wait_seconds": wait}), &["job_id"]),
        ),
        (JOB_CANCEL, "Cancel a job.", object(json!({"job_id": text}), &["job_id"])),
        (PENDING, "List the permission requests that jobs are waiting on.", none()),
        (
            REPLY,
            "Allow a job's permission request once, or reject it. Allow only what the user wants done.",
            object(reply, &["job_id", "permission_id", "reply"]),
        ),
        (
            PROCESS_START,
            "Start a long-running command, such as a server or REPL, and get a process_id. tty gives it a terminal.",
            object(
                json!({"command": text, "workdir": text, "tty": {"type": "boolean"}}),
                &["command"],
            ),
        ),
        (
            PROCESS_IO,
            "Read a process's new output, after sending input if given. End a line of input with a newline.",
            object(
                json!({"process_id": text, "input": text, "wait_seconds": wait}),
                &["process_id"],
            ),
        ),
        (
            PROCESS_STOP,
            "Stop a process and its children.",
            object(json!({"process_id": text}), &["process_id"]),
        ),
    ]
}

fn object(properties: Value, required: &[&str]) -> JsonObject {
    let required = (!required.is_empty()).then(|| ("required".to_owned(), json!(required)));
    [("type".to_owned(), json!("object")), ("properties".to_owned(), properties)]
        .into_iter()
        .chain(required)
        .collect()
}

fn with_ids(schema: JsonObject) -> JsonObject {
    let id = json!({"type": "string", "description": "From the user's latest message"});
    let own = schema["properties"].as_object().cloned().unwrap_or_default();
    let properties: JsonObject =
        IDS.iter().map(|name| (name.to_string(), id.clone())).chain(own).collect();
    let required = schema
        .get("required")
        .and_then(Value::as_array)
        .into_iter()
        .flatten()
        .filter_map(Value::as_str);
    object(properties.into(), &IDS.into_iter().chain(required).collect::<Vec<_>>())
}

/// Clients decide from these what to confirm, so all four are always given.
fn annotations(name: &str) -> ToolAnnotations {
    let (read_only, destructive, idempotent, open_world) = match name {
        "read" | "glob" | "grep" | "lsp" | INFO | JOB_LIST | JOB_RESULT | PENDING => {
            (true, false, true, false)
        }
        "webfetch" => (true, false, true, true),
        "todowrite" => (false, false, true, false),
        "write" | JOB_CANCEL | PROCESS_STOP => (false, true, true, false),
        "edit" | "apply_patch" => (false, true, false, false),
        // Commands, and the reply that lets one run.
        _ => (false, true, false, true),
    };
    ToolAnnotations::new()
        .read_only(read_only)
        .destructive(destructive)
        .idempotent(idempotent)
        .open_world(open_world)
}
