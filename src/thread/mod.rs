//! One conversation: its worker, its open turn and its jobs.

pub mod claim;
mod commit;
pub mod driver;
mod events;
pub mod handle;
mod job;
pub mod ledger;
mod link;
mod precautions;
mod recorder;
mod services;
mod slots;

pub use claim::Terms;
pub use events::{Event, EventKind, Events};
pub use handle::{PROCESS_IO, PROCESS_START, PROCESS_STOP, Thread};
pub use job::{Job, JobStatus, JobView, PermissionRequest, Reply};
pub use services::{Mode, Services, runtime_location};
