//! The pinned runtime: OpenCode's tools, linked with the adapter, and the Bun that runs them.
//!
//! Everything here blocks. `docs/runtime.md` describes setup and verification.

mod bun;
mod checkout;
mod embedded;
mod install;
mod link;
mod packages;
mod pin;
mod ripgrep;
mod seal;
mod shelf;

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Map, Value};

use self::install::Installation;

pub use self::pin::pin;

/// The name of Bun's executable in a runtime.
const BUN: &str = "bun";

#[derive(Debug, Clone)]
pub struct Location {
    /// Holds one runtime for each digest of lock, adapter and linker, or is a source checkout of OpenCode.
    pub dir: PathBuf,
    /// Another Bun of the pinned version.
    pub bun: Option<PathBuf>,
    pub link: Link,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Link {
    /// Only what the adapter can reach, as bytecode.
    Sliced,
    /// No statement dropped and no bytecode, to show that slicing changes nothing.
    Plain,
}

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

/// `None` if the runtime is not installed yet. Any damage is an error that names the repair.
pub fn verify(location: &Location) -> Result<Option<Runtime>> {
    Installation::at(location)?.verify()
}

/// Installs or repairs the runtime, taking the tarballs from the folder `from` if there is one.
pub fn setup(location: &Location, from: Option<&Path>) -> Result<Runtime> {
    Installation::at(location)?.setup(from)
}

/// Installs the runtime if there is none. A damaged one is still an error: only the user may ask for a repair.
pub fn ensure(location: &Location) -> Result<Runtime> {
    verify(location)?.map_or_else(|| setup(location, None), Ok)
}

/// Goes to stderr, because stdout may be the MCP transport. A closed stderr is no reason to fail.
fn progress(step: &str) {
    writeln!(std::io::stderr(), "notioncode: {step}").ok();
}
