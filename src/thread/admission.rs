//! Which of a thread's limits, and of the server's, a call counts towards.

use serde_json::{Map, Value};

use super::slots::{Permits, Reserve, Slots};
use crate::refusal::Refusal;
use crate::tools::{Kind, Tool};

/// Twice the number of processes that a thread can have.
const PROCESS_CALLS: usize = 32;

#[derive(Debug)]
pub struct Admission {
    jobs: Slots,
    process_reads: Slots,
    process_stops: Slots,
    /// Commands have their own, so that a long one leaves the other tools usable.
    command_reserve: Reserve,
    tool_reserve: Reserve,
}

impl Admission {
    pub fn new(most_jobs: usize) -> Self {
        let slots = |limit, kind| Slots::new("This thread", limit, kind);
        Self {
            jobs: slots(most_jobs, "running jobs (OPENCODE_MCP_MAX_CONCURRENT)"),
            process_reads: slots(PROCESS_CALLS, "waits for a process's output"),
            process_stops: slots(PROCESS_CALLS, "stops in progress"),
            command_reserve: Reserve::default(),
            tool_reserve: Reserve::default(),
        }
    }

    /// Reading and stopping a process start no work, and may be the way out of the limit, so they
    /// do not count towards it.
    pub async fn admit(
        &self,
        tool: &Tool,
        input: &Map<String, Value>,
        server_jobs: &Slots,
    ) -> Result<Permits, Refusal> {
        let types = input.get("input").is_some_and(|text| text != "");
        let reserve =
            if tool.kind == Kind::Bash { &self.command_reserve } else { &self.tool_reserve };
        let (in_thread, in_server) = match tool.kind {
            Kind::ProcessStop => (&self.process_stops, None),
            Kind::ProcessIo if !types => (&self.process_reads, None),
            _ => (&self.jobs, Some((server_jobs, reserve))),
        };
        Permits::take(in_thread, in_server, input).await
    }
}
