//! Where a project's programs may connect. `docs/network.md` has the rules.
//!
//! Each command, and each worker, has an `Egress` that knows its answers. The gate asks it through
//! a `Screen`, by address. The `proxy` asks it by name.

mod destination;
mod dial;
mod egress;
mod hub;
mod own_sockets;
mod proxy;
mod registries;
mod screen;
mod variables;

pub use destination::Destination;
pub use egress::{Desk, Egress, Grantor, Standing};
pub use hub::{Hub, Site};
pub use screen::Screen;
pub use variables::direct_to_proxy;
