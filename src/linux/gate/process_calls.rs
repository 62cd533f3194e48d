//! Refuses calls that act on a process outside the sandbox.

use std::iter::successors;

use nix::errno::Errno;
use nix::unistd::{Pid, getpgid};

use super::caller::Caller;
use super::stop::Stop;
use crate::linux::tree::descendants;

/// Stopped unless their first argument is zero, which means the caller.
pub(super) const TUNING_CALLS: [i64; 5] = [
    libc::SYS_prlimit64,
    libc::SYS_sched_setaffinity,
    libc::SYS_sched_setscheduler,
    libc::SYS_sched_setparam,
    libc::SYS_sched_setattr,
];
pub(super) const PRIORITY_CALLS: [i64; 2] = [libc::SYS_setpriority, libc::SYS_ioprio_set];
pub(super) const SIGNAL_CALLS: [i64; 6] = [
    libc::SYS_kill,
    libc::SYS_tkill,
    libc::SYS_tgkill,
    libc::SYS_rt_sigqueueinfo,
    libc::SYS_rt_tgsigqueueinfo,
    libc::SYS_pidfd_send_signal,
];

enum Target {
    /// The caller, its own group, or nobody.
    Harmless,
    Process(Pid),
    Group(Pid),
    Everyone,
}

/// `None` for any other kind of call. The sandbox is all that is beneath `root`.
pub(super) fn check(stop: &Stop, root: Pid) -> Option<nix::Result<()>> {
    let target = target(stop)?;
    let is_inside = match target {
        Target::Harmless => true,
        _ if has_own_pids(stop.caller) => true,
        Target::Everyone => false,
        Target::Process(pid) if parent(pid).is_none() => return Some(Err(Errno::ESRCH)),
        // A parent that ends just now breaks the first walk.
        Target::Process(pid) => is_beneath(pid, root) || is_beneath(pid, root),
        // A group lies within one session, and each command has a session of its own.
        Target::Group(group) => {
            let is_member = |pid| getpgid(Some(pid)) == Ok(group);
            let is_ours = descendants(root).into_iter().any(is_member);
            if !is_ours && !is_member(group) {
                return Some(Err(Errno::ESRCH));
            }
            is_ours && !is_member(root)
        }
    };
    Some(if is_inside { Ok(()) } else { Err(Errno::EPERM) })
}

pub(super) fn parent(pid: Pid) -> Option<Pid> {
    Caller(pid).field("status", "PPid:")?.parse().ok().map(Pid::from_raw)
}

fn target(stop: &Stop) -> Option<Target> {
    let [first, second, third, ..] = stop.arguments.map(|argument| argument as i32);
    Some(match stop.number {
        libc::SYS_kill if first == -1 => Target::Everyone,
        libc::SYS_kill => process_or_group(first),
        libc::SYS_fcntl => process_or_group(third),
        libc::SYS_prlimit64 if stop.arguments[2] == 0 => Target::Harmless,
        libc::SYS_setpriority => by_kind(first, second),
        libc::SYS_ioprio_set => by_kind(first.wrapping_sub(1), second),
        libc::SYS_pidfd_send_signal => {
            let pid = Caller(stop.caller).field(&format!("fdinfo/{first}"), "Pid:");
            pid.and_then(|pid| pid.parse().ok()).map_or(Target::Everyone, process)
        }
        number if TUNING_CALLS.contains(&number) || SIGNAL_CALLS.contains(&number) => {
            process(first)
        }
        _ => return None,
    })
}

fn process(id: i32) -> Target {
    if id > 0 { Target::Process(Pid::from_raw(id)) } else { Target::Harmless }
}

fn process_or_group(id: i32) -> Target {
    if id < 0 { Target::Group(Pid::from_raw(id.saturating_neg())) } else { process(id) }
}

/// The kinds are a process, a group and a user, in that order.
fn by_kind(kind: i32, id: i32) -> Target {
    match kind {
        0 => process(id),
        1 => process_or_group(id.max(0).saturating_neg()),
        _ => Target::Everyone,
    }
}

fn is_beneath(pid: Pid, root: Pid) -> bool {
    successors(parent(pid), |&pid| parent(pid)).any(|ancestor| ancestor == root)
}

/// In a namespace of its own, it can name no process outside.
fn has_own_pids(caller: Pid) -> bool {
    let depth = |pid| Caller(pid).field("status", "NSpid:").map(|ids| ids.split('\t').count());
    depth(caller) > depth(Pid::this())
}
