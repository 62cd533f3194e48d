//! What a client with only `tools:read` may use and see.

use std::sync::{Arc, Mutex, PoisonError, Weak};

use axum::http::request::Parts;
use rmcp::RoleServer;
use rmcp::service::RequestContext;

use crate::thread::Job;

/// Marks a request as coming from the read-only grant with this id.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reader(pub String);

/// Which reader started which job, for as long as its thread retains the job. A reader sees no
/// other job: even a `read` may hold a file that someone else was allowed to see.
#[derive(Debug, Default)]
pub struct ReaderJobs(Mutex<Vec<(Reader, Weak<Job>)>>);

impl Reader {
    pub fn of(context: &RequestContext<RoleServer>) -> Option<&Self> {
        context.extensions.get::<Parts>()?.extensions.get()
    }
}

impl ReaderJobs {
    pub fn add(&self, reader: &Reader, job: &Arc<Job>) {
        let mut jobs = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        jobs.retain(|(_, job)| job.strong_count() > 0);
        jobs.push((reader.clone(), Arc::downgrade(job)));
    }

    pub fn has(&self, reader: &Reader, job: &Arc<Job>) -> bool {
        let jobs = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        jobs.iter()
            .any(|(starter, started)| started.as_ptr() == Arc::as_ptr(job) && starter == reader)
    }
}
