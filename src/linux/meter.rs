//! Measures all that runs beneath this process, and tells when that has passed its bounds.

use std::fs;
use std::time::{Duration, Instant};

use nix::sys::resource::{Resource::RLIMIT_NPROC, getrlimit, setrlimit};
use nix::unistd::Pid;

use super::bounds::{Bounds, Resource, figure, machine_memory, memory_figure};
use super::cgroup::Controller;
use super::tree::descendants;

const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// The pause is as long as a runaway this fast would need to reach a bound.
const BYTES_A_SECOND: f64 = 8e9;
const PROCESSES_A_SECOND: f64 = 16e3;
/// Room for what the user starts while a runner lives.
const SPARE_PROCESSES: u64 = 4096;
/// Memory that no file backs. Pages that several processes share count for each.
const HELD: [&str; 3] = ["RssAnon:", "RssShmem:", "VmSwap:"];
/// The same with shared pages divided, which is much slower to read.
const HELD_IN_PROPORTION: [&str; 3] = ["Pss_Anon:", "Pss_Shmem:", "SwapPss:"];

pub struct Meter {
    bounds: Bounds,
    memory_bytes: u64,
    machine_bytes: u64,
    /// Each with the number of its enforcements that are known.
    controllers: Vec<(Controller, u64)>,
    due: Instant,
}

impl Meter {
    pub fn new(bounds: Bounds, controllers: Vec<Controller>) -> Self {
        limit_forks(bounds.processes);
        Self {
            bounds,
            memory_bytes: bounds.memory_bytes(),
            machine_bytes: machine_memory(),
            controllers: controllers.into_iter().map(|controller| (controller, 0)).collect(),
            due: Instant::now(),
        }
    }

    /// For a new command. One that is over before the first pause is never measured.
    pub fn restart(&mut self) {
        self.pause(0, 0);
    }

    pub fn due(&self) -> Instant {
        self.due
    }

    /// Why the command must end. It measures only when that is due.
    pub fn check(&mut self) -> Option<String> {
        if Instant::now() < self.due {
            return None;
        }
        self.enforced().or_else(|| self.measure())
    }

    /// The same, if the kernel has enforced a bound since this was last asked.
    pub fn enforced(&mut self) -> Option<String> {
        let mut passed = None;
        for (controller, known) in &mut self.controllers {
            let count = controller.enforcements();
            if count > *known {
                passed = Some(controller.resource);
            }
            *known = count;
        }
        passed.map(|resource| self.bounds.explain(resource))
    }

    fn measure(&mut self) -> Option<String> {
        let mut processes = 0;
        let mut sizes = Vec::new();
        for pid in descendants(Pid::this()) {
            let Some(status) = read_table(pid, "status") else { continue };
            processes += figure(&status, "Threads:").unwrap_or(1);
            if processes > self.bounds.processes {
                return Some(self.bounds.explain(Resource::Processes));
            }
            sizes.push((pid, total(&status, HELD)));
        }
        let mut bytes = sizes.iter().map(|(_, size)| size).sum();
        if self.judge_memory(bytes).is_some() {
            bytes = sizes.into_iter().map(|(pid, size)| own_share(pid, size)).sum();
        }
        self.pause(bytes, processes);
        self.judge_memory(bytes)
    }

    /// Several commands, each within its bound, could still take the machine together.
    fn judge_memory(&self, bytes: u64) -> Option<String> {
        if bytes > self.memory_bytes {
            return Some(self.bounds.explain(Resource::Memory));
        }
        let is_large = self.bounds.memory_mebibytes.is_none() && bytes > self.machine_bytes / 8;
        let is_short = |available| available < self.machine_bytes / 32;
        (is_large && memory_figure("MemAvailable:").is_some_and(is_short)).then(|| {
            format!(
                "The command was ended because it held {} MiB when the machine was running out of \
                 memory. Stop other processes, or make it do less at once.",
                bytes >> 20
            )
        })
    }

    fn pause(&mut self, bytes: u64, processes: u64) {
        let to_fill = self.memory_bytes.saturating_sub(bytes) as f64 / BYTES_A_SECOND;
        let to_crowd = self.bounds.processes.saturating_sub(processes) as f64 / PROCESSES_A_SECOND;
        let pause = Duration::from_secs_f64(to_fill.min(to_crowd));
        self.due = Instant::now() + pause.clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
    }
}

/// Stops a fork bomb that outruns the measuring. The kernel counts all the user's processes.
fn limit_forks(bound: u64) -> Option<()> {
    let load = fs::read_to_string("/proc/loadavg").ok()?;
    let present: u64 = load.split(['/', ' ']).nth(4)?.parse().ok()?;
    let (soft, hard) = getrlimit(RLIMIT_NPROC).ok()?;
    setrlimit(RLIMIT_NPROC, soft.min(present + bound + SPARE_PROCESSES), hard).ok()
}

/// `whole` counts for a process that lives and cannot be looked into.
fn own_share(pid: Pid, whole: u64) -> u64 {
    match read_table(pid, "smaps_rollup") {
        Some(rollup) => total(&rollup, HELD_IN_PROPORTION),
        None => read_table(pid, "status").map_or(0, |status| total(&status, HELD).min(whole)),
    }
}

fn read_table(pid: Pid, name: &str) -> Option<String> {
    let bytes = fs::read(format!("/proc/{pid}/{name}")).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

fn total(table: &str, names: [&str; 3]) -> u64 {
    names.into_iter().filter_map(|name| figure(table, name)).sum::<u64>() << 10
}
