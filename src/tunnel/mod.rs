//! Gives the daemon a public URL, through the `tailscale`, `ngrok` or `cloudflared` that the user
//! has. `docs/sharing.md` describes it.
//!
//! The present URL is `services.exposure.public_url()`. To get one if there is none, call
//! [`Tunnel::public_url`], or the control operation `tunnel`.

mod program;
mod request;
mod running;
mod state;
mod supervisor;

pub use program::TunnelProgram;
pub use request::TunnelRequest;
pub use state::TunnelState;
pub use supervisor::{Tunnel, TunnelHold};
