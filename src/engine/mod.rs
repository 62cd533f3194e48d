//! Claims, owners and turns. Nothing here knows a transport.

mod housekeeping;
mod lasting;
mod ledger;
mod operations;
mod registry;
mod scene;
mod status;

pub use lasting::Awake;
pub use operations::{Engine, Lease};
pub use scene::{LiveThread, Scene};
pub use status::{Pending, Report, ThreadStatus, Verdict};
