//! The bounds on what clients send: connections, bodies and the values parsed from them.

mod body;
mod room;
mod weight;

pub use body::{Bodies, Unread};
pub use room::{Room, Share};
pub use weight::{BUDGET_BYTES, weigh};
