//! Who may call `/mcp` and `/control`, and use the console.

mod bearer;
pub mod oauth;
#[cfg_attr(not(test), expect(dead_code, reason = "the page that spends a code comes next"))]
mod pairing;
pub mod proof;
mod secret;

pub use bearer::Bearer;
pub use pairing::{LINK_MINUTES, Pairing};
pub use secret::{hash, new_secret};
