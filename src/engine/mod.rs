//! Claims, owners and turns. Nothing here knows a transport.

mod housekeeping;
mod ledger;
mod operations;
mod registry;
mod scene;
mod status;

pub use operations::Engine;
pub use scene::{LiveThread, Scene};
pub use status::{Pending, Report, ThreadStatus, Verdict};
