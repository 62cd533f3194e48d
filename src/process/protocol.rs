//! What the daemon and a runner say to each other, as frames.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// With a socket, one of these bytes asks the supervisor for a runner.
pub const PLAIN_RUNNER: u8 = b'p';
pub const TERMINAL_RUNNER: u8 = b't';

#[derive(Debug, Serialize, Deserialize)]
pub enum ToRunner {
    /// Only while no command runs.
    Run(CommandRequest),
    /// The frame's bytes are for the command's input.
    Type,
    /// Closes the command's input, once it has taken what it was sent.
    CloseInput,
    /// Ends the command and all that it started.
    Stop,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FromRunner {
    Started,
    /// The frame's bytes, and how many were left out before them.
    Output {
        skipped: usize,
    },
    /// All input so far has been taken.
    Typed,
    /// The program has ended, and all that it wrote has been sent. Children of it run on.
    Exited(Exit),
    /// Nothing of the command is left. The runner takes another, unless it had a terminal.
    Gone(Exit),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CommandRequest {
    pub invocation: Invocation,
    pub streams: Streams,
    /// Where to save an output that is too long to be kept in memory.
    pub save_to: Option<PathBuf>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Invocation {
    pub program: String,
    pub arguments: Vec<String>,
    pub directory: PathBuf,
    /// Beside those that every command of the sandbox gets.
    #[serde(default)]
    pub variables: BTreeMap<String, String>,
}

/// What a command's standard streams are joined to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Streams {
    OutputOnly,
    Pipes,
    Terminal,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Exit {
    pub code: Option<i32>,
    pub signal: Option<String>,
    /// The command lines of what it left running.
    pub background: Vec<String>,
    /// `None` when the output needed no file.
    pub saved: Option<Saved>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "lowercase")]
pub enum Saved {
    Complete,
    Capped,
    Failed { cause: String },
}
