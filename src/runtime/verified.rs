//! What the rest of the program knows of a runtime.

use std::ffi::OsString;
use std::path::PathBuf;

use serde::Deserialize;
use serde_json::{Map, Value};

/// A verified runtime. No setup clears it away while this process lives.
#[derive(Debug, Clone)]
pub struct Runtime {
    pub bun: PathBuf,
    /// Bun's flags and the main script.
    pub args: Vec<OsString>,
    /// The files and folders that the sandbox must let a worker read and run.
    pub readable: Vec<PathBuf>,
    pub ripgrep: PathBuf,
    pub catalog: Vec<ToolSpec>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ToolSpec {
    pub name: String,
    pub description: String,
    pub input_schema: Map<String, Value>,
}
