//! Asks the kernel's `sock_diag` which TCP sockets listen. `/proc/net/tcp` says the same, but
//! walks the whole table of connections to do so, which takes milliseconds even when it is empty.

use std::io::Read;
use std::net::{IpAddr, SocketAddr};

use socket2::{Domain, Protocol, Socket, Type};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const LISTENING_STATE: u32 = 10;
const HEADER_BYTES: usize = 16;
/// A header and an `inet_diag_req_v2`.
const REQUEST_BYTES: usize = HEADER_BYTES + 56;
/// Of an `inet_diag_msg`, which ends with the inode.
const ENTRY_BYTES: usize = 72;
/// The kernel sends no more at a time.
const DATAGRAM_BYTES: usize = 32 << 10;

/// The address and inode of each. `None` unless the kernel gives the whole list.
pub(super) fn tcp_listeners(family: Domain) -> Option<Vec<(SocketAddr, u64)>> {
    let protocol = Protocol::from(libc::NETLINK_SOCK_DIAG);
    let mut kernel = Socket::new(libc::AF_NETLINK.into(), Type::DGRAM, Some(protocol)).ok()?;
    // The kernel has each part ready before it is asked for, so a wait would never end.
    kernel.set_nonblocking(true).ok()?;
    kernel.send(&request(family)).ok()?;
    let mut found = Vec::new();
    let mut datagram = vec![0; DATAGRAM_BYTES];
    loop {
        let received = kernel.read(&mut datagram).ok().filter(|length| *length > 0)?;
        let mut messages = &datagram[..received];
        while let Some(header) = messages.first_chunk::<HEADER_BYTES>() {
            let length = u32::from_ne_bytes(*header.first_chunk()?) as usize;
            let kind = u16::from_ne_bytes([header[4], header[5]]);
            let body = messages.get(HEADER_BYTES..length)?;
            if kind != SOCK_DIAG_BY_FAMILY {
                let is_whole = i32::from(kind) == libc::NLMSG_DONE && body.starts_with(&[0; 4]);
                return is_whole.then_some(found);
            }
            found.push(parse_entry(body.first_chunk()?)?);
            messages = messages.get(length.next_multiple_of(4)..)?;
        }
    }
}

fn request(family: Domain) -> [u8; REQUEST_BYTES] {
    let flags = (libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16;
    let mut request = [0; REQUEST_BYTES];
    request[0..4].copy_from_slice(&(REQUEST_BYTES as u32).to_ne_bytes());
    request[4..6].copy_from_slice(&SOCK_DIAG_BY_FAMILY.to_ne_bytes());
    request[6..8].copy_from_slice(&flags.to_ne_bytes());
    let body = &mut request[HEADER_BYTES..];
    body[0] = i32::from(family) as u8;
    body[1] = libc::IPPROTO_TCP as u8;
    body[4..8].copy_from_slice(&(1_u32 << LISTENING_STATE).to_ne_bytes());
    request
}

fn parse_entry(entry: &[u8; ENTRY_BYTES]) -> Option<(SocketAddr, u64)> {
    let port = u16::from_be_bytes([entry[4], entry[5]]);
    let source = &entry[8..];
    let ip = match i32::from(entry[0]) {
        libc::AF_INET => IpAddr::from(*source.first_chunk::<4>()?),
        _ => IpAddr::from(*source.first_chunk::<16>()?),
    };
    let inode = u32::from_ne_bytes(*entry.last_chunk()?);
    Some((SocketAddr::new(ip, port), inode.into()))
}
