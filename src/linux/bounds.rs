//! How much one command may take, with all that it starts.

use std::fs;

use serde::{Deserialize, Serialize};

/// Where a container finds its own limit, with either version of cgroups.
const CONTAINER_LIMITS: [&str; 2] =
    ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bounds {
    /// `None` is a share of what the machine has.
    pub memory_mebibytes: Option<u64>,
    /// OS threads count too, as they do for the kernel's own limits.
    pub processes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Resource {
    Memory,
    Processes,
}

impl Bounds {
    pub(super) fn memory_bytes(self) -> u64 {
        self.memory_mebibytes.map_or_else(|| machine_memory() / 4 * 3, |size| size << 20)
    }

    /// What the model is told of a command that took too much.
    pub(super) fn explain(self, resource: Resource) -> String {
        match resource {
            Resource::Memory => format!(
                "The command was ended because it took more than {} MiB of memory. Make it do less \
                 at once, or ask the user to raise OPENCODE_MCP_MAX_COMMAND_MEMORY_MIB.",
                self.memory_bytes() >> 20
            ),
            Resource::Processes => format!(
                "The command was ended because it ran more than {} processes and threads. Make it \
                 do less at once, or ask the user to raise OPENCODE_MCP_MAX_COMMAND_PROCESSES.",
                self.processes
            ),
        }
    }
}

/// In bytes.
pub(super) fn machine_memory() -> u64 {
    let read = |path| fs::read_to_string(path).ok()?.trim().parse().ok();
    let installed = memory_figure("MemTotal:");
    CONTAINER_LIMITS.into_iter().filter_map(read).chain(installed).min().unwrap_or(u64::MAX)
}

/// A line of `/proc/meminfo`, in bytes.
pub(super) fn memory_figure(name: &str) -> Option<u64> {
    let table = fs::read_to_string("/proc/meminfo").ok()?;
    Some(figure(&table, name)? << 10)
}

/// The number after `name`, in one of the kernel's tables.
pub(super) fn figure(table: &str, name: &str) -> Option<u64> {
    table.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        words.next().filter(|first| *first == name)?;
        words.next()?.parse().ok()
    })
}
