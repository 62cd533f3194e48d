//! Claims, threads, turns and jobs. Nothing here knows a transport.
//!
//! An [`Engine`] holds the claims. A [`Thread`] holds a worker, at most one open turn and its jobs. Each running [`Job`]
//! has one task, its driver, which alone changes its state. Tables take a short lock that is never held across an await.

mod budget;
mod claim;
mod commit;
mod driver;
mod engine;
mod events;
mod host;
mod job;
mod ledger;
mod link;
mod precautions;
mod recorder;
mod registry;
mod scope;
mod slots;
mod status;
mod thread;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use budget::{clip, fit};
pub use claim::Terms;
pub use engine::{Engine, Lease};
pub use events::{Batch, Event, EventKind, Events};
pub use host::{Host, Mode, runtime_location};
pub use job::{Job, JobStatus, JobView, PermissionRequest, Reply};
pub use scope::{Id, Scope};
pub use status::{Counts, OwnerStatus, Pending, ProjectStatus, Report, ThreadStatus};
pub use thread::{PROCESS_IO, PROCESS_START, PROCESS_STOP, Thread};

/// Why a request was not carried out. Each message names the next step, and none reveals a valid id.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Unknown(String),
    #[error("{0}")]
    Conflict(String),
    #[error("{0}")]
    Limit(String),
}

impl From<anyhow::Error> for Refusal {
    fn from(error: anyhow::Error) -> Self {
        Self::Invalid(format!("{error:#}"))
    }
}

/// A panic elsewhere must not take every other thread's table with it.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs file or database work off the one OS thread that serves every request.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(value) => value,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down, and will drop this task too.
        Err(_) => std::future::pending().await,
    }
}
