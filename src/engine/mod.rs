//! Claims, owners and turns. Nothing here knows a transport.

mod claims;
mod housekeeping;
mod lasting;
mod ledger;
mod lifetime;
mod registry;
mod scene;
mod state;
mod status;
mod turns;

pub use claims::Lease;
pub use lasting::Awake;
pub use scene::{LiveThread, Scene};
pub use state::Engine;
pub use status::{Consent, Pending, Report, ThreadStatus};
