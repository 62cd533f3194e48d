//! The bounds on what clients send: host names, connections, bodies and the values in them.

mod body;
mod host;
mod room;
mod weight;

pub use body::{Bodies, Unread};
pub use host::own_origin;
pub use room::{Room, RoomShare};
pub use weight::{BUDGET_BYTES, weigh};
