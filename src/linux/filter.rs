//! Seccomp: closes the ways out that Landlock leaves open at a given ABI.

use std::collections::BTreeMap;

use anyhow::Result;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, sock_filter,
};

use super::gate::Screening;

const ABI_WITH_TRUNCATE: u8 = 3;
const ABI_WITH_UNIX_PATHS: u8 = 9;
const REFUSAL: u32 = libc::EACCES as u32;

/// `screening` is what the gate will judge.
pub fn install(abi: u8, namespaces: bool, network: bool, screening: Screening) -> Result<()> {
    let filter = SeccompFilter::new(
        refusals(abi, namespaces, network, screening)?,
        SeccompAction::Allow,
        SeccompAction::Errno(REFUSAL),
        std::env::consts::ARCH.try_into()?,
    )?;
    let program: BpfProgram =
        refuse_x32().into_iter().chain(BpfProgram::try_from(filter)?).collect();
    Ok(seccompiler::apply_filter(&program)?)
}

/// A call is refused when any of its rules matches, or always when it has none.
fn refusals(
    abi: u8,
    namespaces: bool,
    network: bool,
    screening: Screening,
) -> Result<BTreeMap<i64, Vec<SeccompRule>>> {
    let always = [
        // A ring opens sockets without the calls that are filtered here.
        libc::SYS_io_uring_setup,
        libc::SYS_pidfd_getfd,
        libc::SYS_process_vm_writev,
        // The user's keyrings hold tickets and disk keys.
        libc::SYS_keyctl,
        libc::SYS_add_key,
        libc::SYS_request_key,
    ];
    let mut calls: BTreeMap<_, _> = always.into_iter().map(|call| (call, Vec::new())).collect();
    calls.insert(
        libc::SYS_ioctl,
        vec![equals(1, libc::TIOCSTI as i32)?, equals(1, libc::TIOCLINUX as i32)?],
    );

    // Only listed families may be opened: others, such as vsock, lead out of any namespace.
    let mut families = vec![libc::AF_NETLINK];
    if network || namespaces {
        families.extend([libc::AF_INET, libc::AF_INET6]);
    }
    if abi >= ABI_WITH_UNIX_PATHS || screening.sockets {
        families.push(libc::AF_UNIX);
    } else {
        // One of a datagram pair can still send to any path. For Unix sockets, raw means datagram.
        let kinds = [libc::SOCK_DGRAM, libc::SOCK_RAW].map(|kind| masked(1, 0xf, kind));
        calls.insert(libc::SYS_socketpair, kinds.into_iter().collect::<Result<_>>()?);
    }
    let unlisted = families.into_iter().map(|family| condition(0, SeccompCmpOp::Ne, family));
    calls.insert(libc::SYS_socket, vec![SeccompRule::new(unlisted.collect::<Result<_>>()?)?]);

    if screening.hosts {
        for (call, rule) in unseen_routes()? {
            calls.entry(call).or_default().push(rule);
        }
    }
    if !screening.processes {
        let is_other = condition(0, SeccompCmpOp::Ne, 0)?;
        calls.insert(libc::SYS_prlimit64, vec![SeccompRule::new(vec![is_other])?]);
    }

    if abi < ABI_WITH_TRUNCATE && !namespaces {
        let truncating_read =
            |index| masked(index, libc::O_ACCMODE | libc::O_TRUNC, libc::O_RDONLY | libc::O_TRUNC);
        let truncating_neither = |index| masked(index, libc::O_ACCMODE, libc::O_ACCMODE);
        calls.insert(libc::SYS_truncate, Vec::new());
        calls.insert(libc::SYS_openat2, Vec::new());
        calls.insert(libc::SYS_openat, vec![truncating_read(2)?, truncating_neither(2)?]);
        #[cfg(target_arch = "x86_64")]
        calls.insert(libc::SYS_open, vec![truncating_read(1)?, truncating_neither(1)?]);
    }
    Ok(calls)
}

/// The ways to choose a peer that the gate would not see.
fn unseen_routes() -> Result<Vec<(i64, SeccompRule)>> {
    use SeccompCmpOp::{Eq, MaskedEq, Ne};
    let all = |tests: &[(u8, SeccompCmpOp, i32)]| -> Result<SeccompRule> {
        let conditions =
            tests.iter().map(|(index, test, value)| condition(*index, test.clone(), *value));
        Ok(SeccompRule::new(conditions.collect::<Result<_>>()?)?)
    };
    let mut rules = Vec::new();
    for (call, index) in [(libc::SYS_sendto, 3), (libc::SYS_sendmsg, 2), (libc::SYS_sendmmsg, 3)] {
        rules.push((call, masked(index, libc::MSG_FASTOPEN, libc::MSG_FASTOPEN)?));
    }
    // Only TCP and UDP: SCTP and MPTCP can add peers by themselves.
    for family in [libc::AF_INET, libc::AF_INET6] {
        let other_protocol =
            [(0, Eq, family), (2, Ne, 0), (2, Ne, libc::IPPROTO_TCP), (2, Ne, libc::IPPROTO_UDP)];
        let other_kind = [(0, Eq, family), (1, MaskedEq(0b100), 0b100)];
        rules.push((libc::SYS_socket, all(&other_protocol)?));
        rules.push((libc::SYS_socket, all(&other_kind)?));
    }
    let source_routes = [
        (libc::SOL_IP, libc::IP_OPTIONS),
        (libc::SOL_IPV6, libc::IPV6_RTHDR),
        (libc::SOL_IPV6, libc::IPV6_2292PKTOPTIONS),
    ];
    for (level, option) in source_routes {
        rules.push((libc::SYS_setsockopt, all(&[(1, Eq, level), (2, Eq, option)])?));
    }
    Ok(rules)
}

fn equals(index: u8, value: i32) -> Result<SeccompRule> {
    masked(index, -1, value)
}

fn masked(index: u8, mask: i32, value: i32) -> Result<SeccompRule> {
    Ok(SeccompRule::new(vec![condition(
        index,
        SeccompCmpOp::MaskedEq(mask.cast_unsigned().into()),
        value,
    )?])?)
}

/// Compares the low 32 bits only, as the kernel does for these arguments.
fn condition(index: u8, operator: SeccompCmpOp, value: i32) -> Result<SeccompCondition> {
    Ok(SeccompCondition::new(
        index,
        SeccompCmpArgLen::Dword,
        operator,
        value.cast_unsigned().into(),
    )?)
}

/// The x32 ABI has the same calls under other numbers, which seccompiler would let through.
fn refuse_x32() -> [sock_filter; 3] {
    const X32_BIT: u32 = 0x4000_0000;
    let step = |code: u32, skip_if_false, k| sock_filter {
        code: code as u16,
        jt: 0,
        jf: skip_if_false,
        k,
    };
    [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JGE | libc::BPF_K, 1, X32_BIT),
        step(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_ERRNO | REFUSAL),
    ]
}
