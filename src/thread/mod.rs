//! A thread is one conversation. One task owns its jobs, its worker and its processes.
//!
//! [`Thread`] is the handle on that task, and `task` is its loop. `job` has the states that a job
//! goes through, and `work` is what a job does meanwhile. Nothing here knows a transport.

mod admission;
mod audience;
mod batches;
mod batching;
mod briefing;
mod claim;
mod crew;
mod events;
mod exposure;
mod gate;
mod grants;
mod handle;
mod host;
mod host_brief;
mod job;
mod message;
mod observer;
mod outfit;
mod posting;
mod processes;
mod read_versions;
mod recorder;
mod services;
mod slots;
mod sponsor;
mod task;
#[cfg(test)]
mod tests;
mod turns;
mod watchers;
mod work;

pub use audience::Audience;
pub use batches::Batch;
pub use batching::{BatchCall, BatchOrder, StartedBatch, start_batch};
pub use briefing::BriefFor;
pub use claim::{Claim, Terms, prune_caches};
pub use events::Events;
pub use grants::sandbox_settings;
pub use handle::Thread;
pub use host::{HostCall, HostTerms, HostTool};
pub use job::{
    Addressee, Answer, Job, JobStatus, JobView, PermissionRequest, Progress, Question, Reply,
};
pub use processes::{Process, ProcessSummary};
pub use services::{Mode, Services, runtime_location};
pub use turns::Turn;
