//! How much of the sandbox a machine can enforce.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::terminal::RESERVED_TERMINALS;

/// Where a sandbox's programs may connect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Network {
    /// To allowed hosts and the project's own servers. Anything else needs a person.
    Ask,
    On,
    Off,
}

/// The confinement that workers get on this machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "mode", rename_all = "lowercase")]
pub enum Level {
    Off,
    On { abi: u8, namespaces: bool, network: bool },
}

impl Level {
    /// How many commands of one sandbox can have a terminal.
    pub fn terminals(self) -> usize {
        match self {
            Self::On { namespaces: false, .. } => RESERVED_TERMINALS,
            _ => usize::MAX,
        }
    }
}

impl fmt::Display for Level {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self::On { abi, namespaces, network } = *self else {
            return formatter.write_str("off");
        };
        let mounts = if namespaces { "private mounts" } else { "no namespaces" };
        let isolation = if network { "" } else { ", network off" };
        write!(formatter, "Landlock ABI {abi}, {mounts}{isolation}")
    }
}
