//! All that a launcher is told, as plain data.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Level;
use super::gate::{Screening, Way};

#[derive(Serialize, Deserialize)]
pub struct Plan {
    pub daemon: u32,
    pub occupant: Occupant,
    pub directory: PathBuf,
    pub variables: BTreeMap<String, String>,
    /// Written from inside the sandbox, so that a symlink left by a command leads nowhere new.
    pub seeds: Vec<Seed>,
    pub level: Level,
    pub screening: Screening,
    pub grants: Grants,
    /// Only with namespaces. A later one may hold an earlier one.
    pub covers: Vec<Cover>,
    /// Root needs its rights over files to work in a project that another user owns.
    pub foreign_owner: bool,
}

/// What runs in the sandbox.
#[derive(Serialize, Deserialize)]
pub enum Occupant {
    /// It finds its channel to the daemon as descriptor 3. With `gate`, it starts behind one.
    Program { path: PathBuf, arguments: Vec<OsString>, gate: Option<Way> },
    /// This binary goes on, to start commands.
    Supervisor,
}

/// Canonical paths, each with everything beneath it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Grants {
    pub list: Vec<PathBuf>,
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
}

/// A writable folder that is seen in place of another.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cover {
    pub shared: PathBuf,
    pub private: PathBuf,
}

/// A settings file for a toolchain.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Seed {
    pub path: PathBuf,
    pub text: String,
    pub replace: bool,
}
