//! Every tool: its name, what kind of work it does, and what clients are told of it.

use serde::{Serialize, Serializer};
use serde_json::{Map, Value};

#[derive(Debug)]
pub struct Tool {
    pub name: &'static str,
    pub kind: Kind,
    pub hints: Hints,
    /// `None` for upstream's tools, which describe themselves.
    pub definition: Option<Definition>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Read,
    Search,
    Language,
    Change,
    Patch,
    Fetch,
    Todo,
    Bash,
    ProcessStart,
    ProcessIo,
    ProcessStop,
    Unsandboxed,
    /// Its job only starts and follows those of its calls, one after another.
    Batch,
    /// The same, for calls that only read, all at once.
    BatchRead,
    /// OpenCode runs it, in a chat that it drives.
    Host,
    /// Answered at once, with no job of its own.
    Control(Control),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Control {
    ProjectOpen,
    Info,
    JobList,
    JobResult,
    JobCancel,
    Pending,
    Reply,
}

/// MCP's annotations. Clients decide from these what to confirm.
#[derive(Clone, Copy, Debug)]
pub struct Hints {
    pub read_only: bool,
    pub destructive: bool,
    pub idempotent: bool,
    pub open_world: bool,
}

#[derive(Debug)]
pub struct Definition {
    /// Every word here costs the model context on every turn.
    pub description: &'static str,
    pub required: &'static [&'static str],
    pub optional: &'static [&'static str],
}

const LOOKS: Hints =
    Hints { read_only: true, destructive: false, idempotent: true, open_world: false };
const FETCHES: Hints = Hints { open_world: true, ..LOOKS };
const REPLACES: Hints = Hints { read_only: false, destructive: true, ..LOOKS };
const ALTERS: Hints = Hints { idempotent: false, ..REPLACES };
const RUNS: Hints = Hints { open_world: true, ..ALTERS };

pub const MOST_BATCH_CALLS: usize = 32;

pub static TOOLS: [Tool; 24] = [
    native("read", Kind::Read, LOOKS),
    native("glob", Kind::Search, LOOKS),
    native("grep", Kind::Search, LOOKS),
    native("lsp", Kind::Language, LOOKS),
    native("write", Kind::Change, REPLACES),
    native("edit", Kind::Change, ALTERS),
    native("apply_patch", Kind::Patch, ALTERS),
    native("webfetch", Kind::Fetch, FETCHES),
    // Its list is the model's own, and nothing of the user's changes.
    native("todowrite", Kind::Todo, LOOKS),
    native("bash", Kind::Bash, RUNS),
    own(
        "opencode_project_open",
        Kind::Control(Control::ProjectOpen),
        LOOKS,
        "Call this first. Gives the project's instructions, git status, files, and how to build \
         and test it.",
        [&[], &[]],
    ),
    own(
        "opencode_batch",
        Kind::Batch,
        RUNS,
        "Run several tools in order in one call, such as edit, test and commit. Stops at the \
         first failure, non-zero exit or unmet wait. A repeated request_id runs nothing again.",
        [&["calls"], &["request_id"]],
    ),
    own(
        "opencode_batch_read",
        Kind::BatchRead,
        FETCHES,
        "Run several read-only tools at once, such as opencode_project_open, read and grep.",
        [&["calls"], &[]],
    ),
    own(
        "opencode_native_info",
        Kind::Control(Control::Info),
        LOOKS,
        "Show the project directory, the tools and their OpenCode version.",
        [&[], &[]],
    ),
    own(
        "opencode_job_list",
        Kind::Control(Control::JobList),
        LOOKS,
        "List jobs and processes. Use it after a lost reply, instead of calling again.",
        [&[], &[]],
    ),
    own(
        "opencode_job_result",
        Kind::Control(Control::JobResult),
        LOOKS,
        "Wait for a job and get its result.",
        [&["job_id"], &["wait_seconds"]],
    ),
    own(
        "opencode_job_cancel",
        Kind::Control(Control::JobCancel),
        REPLACES,
        "Cancel a job.",
        [&["job_id"], &[]],
    ),
    own(
        "opencode_permissions_pending",
        Kind::Control(Control::Pending),
        LOOKS,
        "List the permission requests that jobs are waiting on.",
        [&[], &[]],
    ),
    own(
        "opencode_permission_reply",
        Kind::Control(Control::Reply),
        RUNS,
        "Allow a job's permission request once, or reject it. Allow only what the user wants done.",
        [&["job_id", "permission_id", "reply"], &[]],
    ),
    own(
        "opencode_process_start",
        Kind::ProcessStart,
        RUNS,
        "Start a long-running command, such as a server or REPL, and get a process_id. tty gives \
         it a terminal. until, a regex, waits for output that matches.",
        [&["command"], &["workdir", "tty", "until", "wait_seconds"]],
    ),
    own(
        "opencode_process_io",
        Kind::ProcessIo,
        RUNS,
        "Read a process's new output, after sending input if given. End a line of input with a \
         newline. close_input then ends its input. Do not poll: wait with until, a regex, or \
         until_exit.",
        [&["process_id"], &["input", "close_input", "until", "until_exit", "wait_seconds"]],
    ),
    own(
        "opencode_process_stop",
        Kind::ProcessStop,
        REPLACES,
        "Stop a process and its children.",
        [&["process_id"], &[]],
    ),
    own(
        "opencode_unsandboxed",
        Kind::Unsandboxed,
        RUNS,
        "Run one command outside the sandbox with the user's credentials, to push, open a pull \
         request, sign or use Docker. The user must allow it each time, and sees your reason.",
        [&["command", "reason"], &["workdir"]],
    ),
    own(
        "opencode_host_call",
        Kind::Host,
        RUNS,
        "Call one of the OpenCode tools that the user's message lists. Without parameters, get \
         its description and schema.",
        [&["tool"], &["parameters"]],
    ),
];

const fn native(name: &'static str, kind: Kind, hints: Hints) -> Tool {
    Tool { name, kind, hints, definition: None }
}

const fn own(
    name: &'static str,
    kind: Kind,
    hints: Hints,
    description: &'static str,
    [required, optional]: [&'static [&'static str]; 2],
) -> Tool {
    Tool { name, kind, hints, definition: Some(Definition { description, required, optional }) }
}

impl Tool {
    pub fn named(name: &str) -> Option<&'static Self> {
        TOOLS.iter().find(|tool| tool.name == name)
    }

    /// A call's arguments in brief, for the record.
    pub fn summarize(&self, input: &Map<String, Value>) -> String {
        const MOST_FILES: usize = 50;
        const FIELDS: [&str; 9] = [
            "command",
            "operation",
            "pattern",
            "filePath",
            "path",
            "url",
            "process_id",
            "input",
            "tool",
        ];
        let text = |field| input.get(field).and_then(Value::as_str);
        match self.kind {
            Kind::Patch => {
                let lines = text("patchText").unwrap_or_default().lines();
                let files = lines.filter_map(|line| line.strip_prefix("*** ")?.split_once(": "));
                let paths: Vec<_> = files.map(|(_, path)| path.trim()).take(MOST_FILES).collect();
                paths.join(", ")
            }
            Kind::Todo => {
                let todos = input.get("todos").and_then(Value::as_array);
                format!("{} todos", todos.map_or(0, Vec::len))
            }
            _ => FIELDS.into_iter().filter_map(text).collect::<Vec<_>>().join(" "),
        }
    }
}

impl Serialize for Tool {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name)
    }
}

impl Kind {
    /// The first tool of this kind.
    pub fn tool(self) -> &'static Tool {
        TOOLS.iter().find(|tool| tool.kind == self).expect("the table has every kind")
    }

    pub fn is_process(self) -> bool {
        matches!(self, Self::ProcessStart | Self::ProcessIo | Self::ProcessStop)
    }

    pub fn is_batch(self) -> bool {
        matches!(self, Self::Batch | Self::BatchRead)
    }

    pub fn shows_command_output(self) -> bool {
        matches!(self, Self::Bash | Self::Unsandboxed) || self.is_process()
    }

    /// Whether it changes files or starts programs, which the policy `read-only` forbids.
    pub fn acts(self) -> bool {
        let runs = matches!(self, Self::Bash | Self::ProcessStart | Self::Unsandboxed);
        runs || matches!(self, Self::Change | Self::Patch | Self::Host)
    }

    /// Whether a client with only `tools:read` may use it. A fetch could carry what was read to
    /// anywhere.
    pub fn is_for_readers(self) -> bool {
        let looks = [Control::ProjectOpen, Control::Info, Control::JobList, Control::JobResult];
        matches!(self, Self::Read | Self::Search | Self::Language | Self::BatchRead)
            || looks.map(Self::Control).contains(&self)
    }
}

impl Control {
    pub fn name(self) -> &'static str {
        Kind::Control(self).tool().name
    }
}
