//! How much a server takes on, and how long it waits.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::sources::Sources;

/// Tunnels and clients give up on a silent request at about a minute.
pub const MAX_WAIT_SECONDS: u64 = 50;

#[derive(Clone, Debug)]
pub struct Limits {
    pub wait: Duration,
    pub job_timeout: Duration,
    pub retained_jobs: usize,
    pub jobs_per_thread: usize,
    pub running_jobs: usize,
    pub reply_bytes: usize,
    pub attachment_bytes: usize,
    pub request_bytes: usize,
    pub workers: usize,
    pub spares: usize,
    pub environments: usize,
    pub owners: usize,
    pub events: usize,
    pub event_bytes: usize,
    pub lease: Duration,
    /// `None` leaves it to the kind of server.
    pub worker_idle: Option<Duration>,
    pub thread_idle: Duration,
}

impl Limits {
    pub(super) fn read(sources: &mut Sources) -> Result<Self> {
        let mut seconds =
            |name, range, default| sources.number(name, range, default).map(Duration::from_secs);
        let wait = seconds("OPENCODE_MCP_WAIT_MAX_SECONDS", 0..=MAX_WAIT_SECONDS, 45)?;
        let job_timeout = seconds("OPENCODE_MCP_JOB_TIMEOUT_SECONDS", 5..=3600, 600)?;
        let lease = seconds("OPENCODE_MCP_LEASE_SECONDS", 1..=3600, 60)?;
        let worker_idle = seconds("OPENCODE_MCP_WORKER_IDLE_SECONDS", 1..=86400, 0)?;
        let thread_idle = seconds("OPENCODE_MCP_THREAD_IDLE_SECONDS", 1..=86400, 900)?;
        let retained_jobs = sources.number("OPENCODE_MCP_MAX_JOBS", 8..=256, 64)?;
        let jobs_per_thread = sources.number("OPENCODE_MCP_MAX_CONCURRENT", 1..=32, 8)?;
        ensure!(
            jobs_per_thread <= retained_jobs,
            "OPENCODE_MCP_MAX_CONCURRENT must be from 1 to OPENCODE_MCP_MAX_JOBS \
             ({retained_jobs}), not {jobs_per_thread}"
        );
        Ok(Self {
            wait,
            job_timeout,
            retained_jobs,
            jobs_per_thread,
            running_jobs: sources.number("OPENCODE_MCP_MAX_RUNNING_JOBS", 1..=1024, 32)?,
            reply_bytes: sources.number("OPENCODE_MCP_REPLY_BYTES", 4096..=16 << 20, 64 << 10)?,
            attachment_bytes: sources.number(
                "OPENCODE_MCP_ATTACHMENT_BYTES",
                1024..=32 << 20,
                5 << 20,
            )?,
            request_bytes: sources.number(
                "OPENCODE_MCP_REQUEST_BYTES",
                4096..=48 << 20,
                16 << 20,
            )?,
            workers: sources.number("OPENCODE_MCP_MAX_THREADS", 1..=256, 32)?,
            spares: sources.number("OPENCODE_MCP_MAX_SPARES", 0..=32, 2)?,
            environments: sources.number("OPENCODE_MCP_MAX_ENVIRONMENTS", 1..=4096, 128)?,
            owners: sources.number("OPENCODE_MCP_MAX_OWNERS", 1..=4096, 128)?,
            events: sources.number("OPENCODE_MCP_MAX_EVENTS", 8..=65536, 2048)?,
            event_bytes: sources.number(
                "OPENCODE_MCP_MAX_EVENT_BYTES",
                64 << 10..=256 << 20,
                8 << 20,
            )?,
            lease,
            worker_idle: Some(worker_idle).filter(|idle| !idle.is_zero()),
            thread_idle,
        })
    }
}
