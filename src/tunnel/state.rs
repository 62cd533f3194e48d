//! What the tunnel is doing, as `status` shows it.

use serde::{Deserialize, Serialize};
use url::Url;

use super::program::TunnelProgram;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "snake_case")]
pub enum TunnelState {
    /// Nobody wants one, or the settings have a public URL.
    #[default]
    Closed,
    Starting,
    Open {
        program: TunnelProgram,
        url: Url,
        /// Whether the next start will be given this address again.
        lasts: bool,
        /// Why this machine could not prove that the address reaches this daemon.
        doubt: Option<String>,
    },
    /// It is tried again for as long as it is wanted.
    Down {
        reason: String,
    },
}
