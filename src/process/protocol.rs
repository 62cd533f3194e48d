//! What the daemon and a runner say to each other, as frames.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::linux::gate::Way;
use crate::linux::{Bounds, Controller};

/// What the supervisor is asked for, with a socket. It travels as one byte.
#[derive(Clone, Copy, Debug)]
pub struct RunnerKind {
    pub has_terminal: bool,
    pub gate: Option<Way>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ToRunner {
    /// Comes first, and holds for all its commands.
    Bound { bounds: Bounds, controllers: Vec<Controller> },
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
    Bound {
        pid: u32,
    },
    Started,
    /// The frame's bytes, how many earlier ones to take back, and how many were left out between.
    Output {
        retracted: usize,
        skipped: usize,
    },
    /// All input so far has been taken.
    Typed,
    /// The program has ended, and all that it wrote has been sent. Children of it run on.
    Exited(Exit),
    /// Nothing of the command is left. The runner takes another, unless it had a terminal.
    Gone(Exit),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct CommandRequest {
    pub invocation: Invocation,
    pub streams: Streams,
    /// Where to save an output that is too long to be kept in memory.
    pub save_to: Option<PathBuf>,
}

#[derive(Debug, Serialize, Deserialize)]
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
    /// Why it was ended, if it took too much.
    pub overrun: Option<String>,
    /// Those that were left out because they looked like progress.
    pub collapsed_lines: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "lowercase")]
pub enum Saved {
    Complete,
    Capped,
    Failed { cause: String },
}

impl Exit {
    /// What the model must be told beside the output.
    pub fn notes(&self) -> impl Iterator<Item = String> + use<> {
        let collapsed = (self.collapsed_lines > 0).then(|| {
            format!(
                "Left out as progress: {} CR-ended line(s). If they are data, pipe the output to \
                 `tr '\\r' '\\n'`.",
                self.collapsed_lines
            )
        });
        self.overrun.clone().into_iter().chain(collapsed)
    }

    /// The status, or the signal's name.
    pub fn summary(&self) -> Option<String> {
        self.signal.clone().or_else(|| self.code.map(|code| code.to_string()))
    }
}

impl From<RunnerKind> for u8 {
    fn from(kind: RunnerKind) -> Self {
        let gate = match kind.gate {
            None => 0,
            Some(Way::Listener) => 1,
            Some(Way::Tracer) => 2,
        };
        gate << 1 | Self::from(kind.has_terminal)
    }
}

impl From<u8> for RunnerKind {
    fn from(byte: u8) -> Self {
        let gate = match byte >> 1 {
            0 => None,
            1 => Some(Way::Listener),
            _ => Some(Way::Tracer),
        };
        Self { has_terminal: byte & 1 == 1, gate }
    }
}
