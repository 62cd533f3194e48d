//! Who may call `/mcp` and `/control`, and use the console.

mod bearer;
pub mod oauth;
mod pairing;
pub mod proof;
mod secret;

pub use bearer::Bearer;
pub use pairing::{LINK_MINUTES, PairedBrowser, Pairing, PairingEntrance};
pub use secret::{hash, new_secret};
