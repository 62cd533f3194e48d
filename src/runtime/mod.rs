//! The pinned runtime: OpenCode's tools, linked with the adapter, and the Bun that runs them.
//!
//! Everything here blocks. `docs/runtime.md` describes setup and verification.

mod bun;
mod checkout;
mod embedded;
mod install;
mod link;
mod location;
mod manifest;
mod packages;
mod pin;
mod progress;
mod ripgrep;
mod store;
mod verified;

pub use install::{ensure, setup, verify};
pub use location::{Linking, Location};
pub use pin::pin;
pub use verified::{Runtime, ToolSpec};
