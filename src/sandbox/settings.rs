//! The operator's sandbox settings, and what this kernel makes of them.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::linux::{self, Bounds, Level, Network};

/// ABI 1 forbids every rename between folders, which no build tool survives.
const MINIMUM_ABI: u8 = 2;

#[derive(Clone, Debug, PartialEq)]
pub struct SandboxSettings {
    pub enabled: bool,
    /// Uses no Landlock feature newer than this, to try an older kernel's behaviour.
    pub max_abi: Option<u8>,
    pub bounds: Bounds,
    pub network: Network,
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    /// Names of further variables to pass on.
    pub variables: Vec<String>,
    /// Our state and config folders: out of reach even beneath a granted folder.
    pub private: Vec<PathBuf>,
}

impl SandboxSettings {
    pub(super) fn has_mounts(&self) -> bool {
        self.enabled && linux::has_namespaces()
    }

    /// Refuses a kernel that cannot confine a worker.
    pub fn check(&self) -> Result<Level> {
        if !self.enabled {
            return Ok(Level::Off);
        }
        let abi = linux::landlock_abi().min(self.max_abi.unwrap_or(u8::MAX));
        ensure!(
            abi >= MINIMUM_ABI,
            "the sandbox needs Landlock ABI {MINIMUM_ABI} (Linux 5.19 or later, with Landlock \
             enabled), but {} is available; use a newer kernel, or set OPENCODE_MCP_SANDBOX=off to \
             run commands unconfined",
            if abi == 0 { "none".to_owned() } else { format!("only ABI {abi}") },
        );
        let network = self.network != Network::Off;
        Ok(Level::On { abi, namespaces: linux::has_namespaces(), network })
    }
}

#[cfg(test)]
impl SandboxSettings {
    pub fn plain() -> Self {
        let (bounds, read, write, variables, private) = Default::default();
        let network = Network::On;
        Self { enabled: true, max_abi: None, bounds, network, read, write, variables, private }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_kernel_is_refused_unless_the_sandbox_is_off() {
        let old = SandboxSettings { max_abi: Some(1), ..SandboxSettings::plain() };
        assert!(old.check().unwrap_err().to_string().contains("OPENCODE_MCP_SANDBOX=off"));
        assert_eq!(SandboxSettings { enabled: false, ..old }.check().unwrap(), Level::Off);
    }
}
