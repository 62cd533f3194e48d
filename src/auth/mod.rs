//! Who may call `/mcp` and `/control`.

mod bearer;
pub mod oauth;
pub mod proof;
mod secret;

pub use bearer::Bearer;
pub use secret::{hash, new_secret};
