//! Which tunnel someone wants, and where their programs are.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::program::TunnelProgram;
use crate::fs::resolve;

/// By the start of their names in capitals, the variables that a tunnel program is given.
const PASSED: [&str; 11] = [
    "PATH",
    "HOME",
    "USER",
    "XDG_",
    "SSL_CERT_",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "NO_PROXY",
    "NGROK_",
    "TUNNEL_TRANSPORT_",
    "TS_",
];

#[derive(Clone, Serialize, Deserialize)]
pub struct TunnelRequest {
    /// Without one, the first that is installed and works.
    pub program: Option<TunnelProgram>,
    /// The user's. The daemon's own `PATH` is only the system's.
    env: BTreeMap<String, String>,
}

impl TunnelRequest {
    /// No program is looked for in `project`, where the AI could have left one.
    pub fn new(
        program: Option<TunnelProgram>,
        mut env: BTreeMap<String, String>,
        project: Option<&Path>,
    ) -> Self {
        env.retain(|name, _| PASSED.iter().any(|start| name.to_uppercase().starts_with(start)));
        let is_safe = |entry: &&str| {
            let entry = Path::new(entry);
            let is_inside = |root| entry.starts_with(root) || resolve(entry).starts_with(root);
            entry.is_absolute() && !project.is_some_and(is_inside)
        };
        if let Some(path) = env.get_mut("PATH") {
            *path = path.split(':').filter(is_safe).collect::<Vec<_>>().join(":");
        }
        Self { program, env }
    }

    /// The programs to try, in order. With none, it says how to get one.
    pub fn installed(&self) -> Result<Vec<(TunnelProgram, PathBuf)>, String> {
        let is_wanted = |program: &TunnelProgram| self.program.is_none_or(|it| it == *program);
        let locate = |program: TunnelProgram| {
            Some((program, which::which_in(program.name(), self.env.get("PATH"), "/").ok()?))
        };
        let found: Vec<_> =
            TunnelProgram::ALL.into_iter().filter(is_wanted).filter_map(locate).collect();
        match self.program {
            _ if !found.is_empty() => Ok(found),
            Some(program) => Err(format!("{program} is not on your PATH; install it")),
            None => Err("no tunnel program is on your PATH. Install cloudflared, which needs no \
                         account (https://pkg.cloudflare.com), or for an address that lasts \
                         tailscale (https://tailscale.com/download) or ngrok \
                         (https://ngrok.com/download)"
                .to_owned()),
        }
    }

    pub(super) fn variables(&self) -> &BTreeMap<String, String> {
        &self.env
    }
}

/// Without the variables, one of which may be a token.
impl std::fmt::Debug for TunnelRequest {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.program.fmt(formatter)
    }
}
