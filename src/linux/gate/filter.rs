//! The seccomp filter that stops file calls, and closes the ways round them.

use std::io;
use std::mem::offset_of;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};

use libc::{BPF_ABS, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W};
use libc::{seccomp_data, sock_filter};
use nix::errno::Errno;

use super::decode::{OPENING_CALLS, WRITING_FLAGS, stopped_calls};
use super::escort::{ATTACHING_REQUESTS, SIGNALS};
use super::process_calls::{PRIORITY_CALLS, SIGNAL_CALLS, TUNING_CALLS};
use super::screening::Screening;
use super::socket_calls::SOCKET_CALLS;

/// Tells our stops from those that a command's own filter asks a tracer for.
pub(super) const TRACE_MARK: u32 = 0x6e63;

#[cfg(target_arch = "x86_64")]
const ARCHITECTURE: u32 = 0xc000_003e;
#[cfg(target_arch = "aarch64")]
const ARCHITECTURE: u32 = 0xc000_00b7;
/// The x32 ABI has the same calls under other numbers.
const X32_BIT: u32 = 0x4000_0000;

/// A `sendmsg` with `password` as its fourth argument is not stopped, or the listener could never
/// be handed over.
pub(super) fn install_for_listener(screening: Screening, password: u64) -> io::Result<OwnedFd> {
    // Without the second flag (Linux 5.19) a signal could interrupt a call while it is judged.
    let flags =
        libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    let action = libc::SECCOMP_RET_USER_NOTIF;
    let mut rules = for_escort();
    if screening.sockets {
        let body = unless_equal(3, password, finish(action));
        rules.extend(on_call(libc::SYS_sendmsg, &body));
    }
    rules.extend(screened(screening, finish(action)));
    let listener = install(&program(action, rules), flags)?;
    // SAFETY: The kernel has just made this descriptor.
    Ok(unsafe { OwnedFd::from_raw_fd(listener) })
}

pub(super) fn install_for_tracer(screening: Screening) -> io::Result<()> {
    // A child made with `CLONE_UNTRACED` could otherwise be given a more lenient tracer.
    let no_tracing = on_call(libc::SYS_ptrace, &[fail(libc::EPERM)]);
    let action = libc::SECCOMP_RET_TRACE | TRACE_MARK;
    let rules = [no_tracing, screened(screening, finish(action))].concat();
    install(&program(action, rules), 0).map(drop)
}

pub(super) fn install(program: &[sock_filter], flags: libc::c_ulong) -> io::Result<RawFd> {
    nix::sys::prctl::set_no_new_privs()?;
    let program =
        libc::sock_fprog { len: program.len() as u16, filter: program.as_ptr().cast_mut() };
    // SAFETY: The kernel only reads the program, which outlives the call.
    let result = unsafe {
        libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program)
    };
    Ok(Errno::result(result)? as RawFd)
}

fn program(stopping_action: u32, further_rules: Vec<sock_filter>) -> Vec<sock_filter> {
    let stop = finish(stopping_action);
    let mut program = vec![
        load(offset_of!(seccomp_data, arch)),
        jump(BPF_JEQ, ARCHITECTURE, 1, 0),
        finish(libc::SECCOMP_RET_KILL_PROCESS),
        load(offset_of!(seccomp_data, nr)),
        jump(BPF_JGE, X32_BIT, 0, 1),
        fail(libc::ENOSYS),
    ];
    for &(number, flags_index) in OPENING_CALLS {
        program.extend(on_flags(number, flags_index, WRITING_FLAGS as u32, stop));
    }
    for number in stopped_calls() {
        program.extend(on_call(number, &[stop]));
    }
    program.extend(ways_round());
    program.extend(further_rules);
    program.push(finish(libc::SECCOMP_RET_ALLOW));
    program
}

fn screened(screening: Screening, stop: sock_filter) -> Vec<sock_filter> {
    const F_SETOWN_EX: u32 = 15;
    const FIOSETOWN: u32 = 0x8901;
    const SIOCSPGRP: u32 = 0x8902;
    let always = |number| on_call(number, &[stop]);
    let mut rules = Vec::new();
    if screening.sockets {
        rules.extend(SOCKET_CALLS.map(always));
        rules.push(on_call(libc::SYS_sendto, &unless_equal(4, 0, stop)));
    }
    if screening.processes {
        rules.extend(TUNING_CALLS.map(|number| on_flags(number, 0, u32::MAX, stop)));
        rules.extend(PRIORITY_CALLS.map(always));
    }
    if screening.signals {
        let refuse = fail(libc::EPERM);
        rules.extend(SIGNAL_CALLS.map(always));
        // A file sends signals to its owner.
        let setting_owner = [(libc::F_SETOWN as u32, stop), (F_SETOWN_EX, refuse)];
        rules.push(on_request(libc::SYS_fcntl, setting_owner));
        rules.push(on_request(libc::SYS_ioctl, [(FIOSETOWN, refuse), (SIOCSPGRP, refuse)]));
    }
    rules.concat()
}

/// Allows the call if all 64 bits of the argument are `value`, and takes `action` otherwise.
fn unless_equal(index: usize, value: u64, action: sock_filter) -> [sock_filter; 6] {
    let high_half = offset_of!(seccomp_data, args) + index * size_of::<u64>() + size_of::<u32>();
    [
        load_argument(index),
        jump(BPF_JEQ, value as u32, 0, 3),
        load(high_half),
        jump(BPF_JEQ, (value >> 32) as u32, 0, 1),
        finish(libc::SECCOMP_RET_ALLOW),
        action,
    ]
}

/// Chooses an action by the second argument, and allows the call if none is listed.
fn on_request(number: i64, actions: [(u32, sock_filter); 2]) -> Vec<sock_filter> {
    let choices = actions.map(|(request, action)| [jump(BPF_JEQ, request, 0, 1), action]);
    let allow = finish(libc::SECCOMP_RET_ALLOW);
    on_call(number, &[&[load_argument(1)], choices.as_flattened(), &[allow]].concat())
}

fn ways_round() -> Vec<sock_filter> {
    let new_listener = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER as u32;
    // Nobody may read the paths of a process that is not dumpable, so it could write no file at
    // all. Its request is acknowledged instead, and has no effect.
    let stay_dumpable = [
        load_argument(0),
        jump(BPF_JEQ, libc::PR_SET_DUMPABLE as u32, 0, 3),
        load_argument(1),
        jump(BPF_JEQ, 0, 0, 1),
        fail(0),
        finish(libc::SECCOMP_RET_ALLOW),
    ];
    [
        // A newer listener would outrank a tracer, and a listener whose server has died.
        on_flags(libc::SYS_seccomp, 1, new_listener, fail(libc::EBUSY)),
        // A ring changes files without system calls.
        on_call(libc::SYS_io_uring_setup, &[fail(libc::ENOSYS)]),
        on_flags(libc::SYS_open_by_handle_at, 2, WRITING_FLAGS as u32, fail(libc::EPERM)),
        on_call(libc::SYS_prctl, &stay_dumpable),
    ]
    .concat()
}

/// Stops the setting of a signal's action, and the start of a debugger's tracing.
fn for_escort() -> Vec<sock_filter> {
    let allow = finish(libc::SECCOMP_RET_ALLOW);
    let stop = finish(libc::SECCOMP_RET_USER_NOTIF);
    let stop_if_first_is = |values: &[i32]| {
        let tests = values.iter().flat_map(|&value| [jump(BPF_JEQ, value as u32, 0, 1), stop]);
        [load_argument(0)].into_iter().chain(tests).chain([allow]).collect::<Vec<_>>()
    };
    // An address whose low half alone is zero is taken for null too, which costs only an escort.
    let allow_a_query = vec![load_argument(1), jump(BPF_JEQ, 0, 0, 1), allow];
    [
        on_call(libc::SYS_rt_sigaction, &[allow_a_query, stop_if_first_is(SIGNALS)].concat()),
        on_call(libc::SYS_ptrace, &stop_if_first_is(ATTACHING_REQUESTS)),
    ]
    .concat()
}

/// Every path through `body` must finish.
fn on_call(number: i64, body: &[sock_filter]) -> Vec<sock_filter> {
    [&[jump(BPF_JEQ, number as u32, 0, body.len() as u8)], body].concat()
}

/// Takes `action` if the argument has any of `flags`, and allows the call otherwise.
fn on_flags(number: i64, index: usize, flags: u32, action: sock_filter) -> Vec<sock_filter> {
    let allow = finish(libc::SECCOMP_RET_ALLOW);
    on_call(number, &[load_argument(index), jump(BPF_JSET, flags, 0, 1), action, allow])
}

/// The low 32 bits, which are all that the kernel looks at in these arguments.
fn load_argument(index: usize) -> sock_filter {
    load(offset_of!(seccomp_data, args) + index * size_of::<u64>())
}

fn load(offset: usize) -> sock_filter {
    sock_filter { code: (BPF_LD | BPF_W | BPF_ABS) as u16, jt: 0, jf: 0, k: offset as u32 }
}

fn jump(test: u32, value: u32, skip_if_true: u8, skip_if_false: u8) -> sock_filter {
    sock_filter { code: (BPF_JMP | test) as u16, jt: skip_if_true, jf: skip_if_false, k: value }
}

fn fail(errno: i32) -> sock_filter {
    finish(libc::SECCOMP_RET_ERRNO | errno as u32)
}

pub(super) fn finish(action: u32) -> sock_filter {
    sock_filter { code: BPF_RET as u16, jt: 0, jf: 0, k: action }
}
