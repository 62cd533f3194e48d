//! Copies a stopped socket call out of its caller: what is to be judged, and what is to be done.

use std::ffi::OsStr;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;

use nix::errno::Errno;
use nix::fcntl::{OFlag, openat};
use nix::sys::stat::Mode;
use socket2::{Domain, SockAddr, SockAddrStorage};

use super::caller::Caller;
use super::errand::{Address, Datagram, Errand, Work, errno_of};
use super::naming::Namer;
use super::resolve::{Found, Last, Walk};
use super::stop::Stop;
use crate::linux::sockets::{Peer, Socket, SocketCall, abstract_listeners};

/// Each is always stopped. `sendto` is stopped only when it has an address.
pub(super) const SOCKET_CALLS: [i64; 5] =
    [libc::SYS_bind, libc::SYS_listen, libc::SYS_connect, libc::SYS_sendmsg, libc::SYS_sendmmsg];
const LONGEST_ADDRESS: usize = 128;
const LONGEST_DATAGRAM: usize = 256 << 10;
const LONGEST_CONTROL: usize = 1024;
const MOST_BUFFERS: u64 = 1024;

/// A call that has no peer to judge comes without a `SocketCall`.
type Copied = (Option<SocketCall>, Work);

pub(super) fn is_socket_call(number: i64) -> bool {
    number == libc::SYS_sendto || SOCKET_CALLS.contains(&number)
}

pub(super) fn copy(stop: &Stop, namer: &Namer) -> nix::Result<(Option<SocketCall>, Errand)> {
    let caller = Caller(stop.caller);
    let [descriptor, second, third, fourth, fifth, sixth] = stop.arguments;
    let socket = Socket::new(caller.take(descriptor as i32)?).map_err(errno_of)?;
    let copier = Copier { caller, namer, socket: &socket };
    // A stream ignores the address. Netlink goes by the sender's rights, so we must not send.
    let can_address = socket.is_datagram && socket.domain != Domain::from(libc::AF_NETLINK);
    let (call, work) = match stop.number {
        libc::SYS_bind => {
            let address = internet_address(&copier.read_address(second, third)?);
            (Some(SocketCall::Bind(address)), Work::LeaveToCaller)
        }
        libc::SYS_listen => (Some(SocketCall::Listen), Work::Listen { backlog: second as i32 }),
        libc::SYS_connect => copier.connect(&copier.read_address(second, third)?)?,
        _ if !can_address => (None, Work::LeaveToCaller),
        libc::SYS_sendto => {
            let name = copier.read_address(fifth, sixth)?;
            copier.send(&name, copier.datagram(&[[second, third]], fourth)?)?
        }
        libc::SYS_sendmsg => copier.send_message(second, third, false)?,
        _ if third as u32 == 0 => (None, Work::LeaveToCaller),
        _ => copier.send_message(second, fourth, true)?,
    };
    Ok((call, Errand { socket, work }))
}

struct Copier<'a> {
    caller: Caller,
    namer: &'a Namer,
    socket: &'a Socket,
}

impl Copier<'_> {
    fn connect(&self, name: &[u8]) -> nix::Result<Copied> {
        let is_kernel =
            family(name) == Some(libc::AF_NETLINK) && name[2..].iter().all(|&it| it == 0);
        if is_kernel || family(name) == Some(libc::AF_UNSPEC) {
            return Ok((None, Work::Connect(blank_address(name))));
        }
        let (peer, address) = self.peer(name)?;
        Ok((peer.map(SocketCall::Connect), Work::Connect(address)))
    }

    fn send_message(&self, header: u64, flags: u64, is_first_of_many: bool) -> nix::Result<Copied> {
        let [name, name_length, buffers, count, control, control_length] =
            self.read_words(header)?;
        let name = if name == 0 { Vec::new() } else { self.read_address(name, name_length)? };
        let is_unix = self.socket.domain == Domain::UNIX;
        if is_unix && name.is_empty() && !is_first_of_many {
            return Ok((None, Work::LeaveToCaller));
        }
        if is_unix && control_length > 0 {
            return Err(Errno::EOPNOTSUPP);
        }
        if count > MOST_BUFFERS {
            return Err(Errno::EMSGSIZE);
        }
        let buffers = (0..count).map(|index| self.read_words(buffers.wrapping_add(16 * index)));
        let mut datagram = self.datagram(&buffers.collect::<nix::Result<Vec<_>>>()?, flags)?;
        datagram.control = udp_options(&self.read(control, control_length, LONGEST_CONTROL)?);
        let length_place = header.wrapping_add(size_of::<libc::msghdr>() as u64);
        datagram.report = is_first_of_many.then_some((self.caller, length_place));
        self.send(&name, datagram)
    }

    fn send(&self, name: &[u8], datagram: Datagram) -> nix::Result<Copied> {
        if name.is_empty() {
            return Ok((None, Work::Send(datagram)));
        }
        let (peer, address) = self.peer(name)?;
        Ok((peer.map(SocketCall::Send), Work::Send(Datagram { to: Some(address), ..datagram })))
    }

    fn datagram(&self, buffers: &[[u64; 2]], flags: u64) -> nix::Result<Datagram> {
        let mut bytes = Vec::new();
        for &[start, length] in buffers {
            bytes.extend(self.read(start, length, LONGEST_DATAGRAM - bytes.len())?);
        }
        Ok(Datagram { to: None, bytes, control: Vec::new(), flags: flags as i32, report: None })
    }

    /// There is no peer to judge in a file system that only the sandbox has.
    fn peer(&self, name: &[u8]) -> nix::Result<(Option<Peer>, Address)> {
        if self.socket.domain != Domain::UNIX {
            let address = with_loopback(internet_address(name).ok_or(Errno::EAFNOSUPPORT)?);
            let peer = Peer::Internet(SocketAddr::new(address.ip().to_canonical(), address.port()));
            return Ok((Some(peer), Address { raw: address.into(), _file: None }));
        }
        if family(name) != Some(libc::AF_UNIX) || name.len() == 2 {
            return Err(Errno::EINVAL);
        }
        let path = &name[2..];
        if path[0] == 0 {
            let raw = SockAddr::unix(OsStr::from_bytes(path)).map_err(errno_of)?;
            let peer = Peer::Abstract(abstract_listeners(self.caller.0, path));
            return Ok((Some(peer), Address { raw, _file: None }));
        }
        self.socket_file(&path[..memchr::memchr(0, path).unwrap_or(path.len())])
    }

    fn socket_file(&self, path: &[u8]) -> nix::Result<(Option<Peer>, Address)> {
        let walk = Walk { caller: self.caller, start: libc::AT_FDCWD, is_rooted_at_start: false };
        let found = walk.resolve(path, Last::Follow)?.ok_or(Errno::ENOENT)?;
        let flags = OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
        let file = match &found.name {
            Some(name) => openat(&found.handle, &name[..], flags, Mode::empty())?,
            None => found.handle,
        };
        let file = Found::itself(file)?;
        if !file.is(libc::S_IFSOCK) {
            return Err(Errno::ECONNREFUSED);
        }
        let peer = self.namer.content_path(self.caller, &file)?.map(Peer::Path);
        let raw = SockAddr::unix(format!("/proc/self/fd/{}", file.handle.as_raw_fd()));
        Ok((peer, Address { raw: raw.map_err(errno_of)?, _file: Some(file.handle) }))
    }

    fn read_address(&self, start: u64, length: u64) -> nix::Result<Vec<u8>> {
        match self.read(start, (length as u32).into(), LONGEST_ADDRESS) {
            Err(Errno::EMSGSIZE) => Err(Errno::EINVAL),
            result => result,
        }
    }

    fn read(&self, start: u64, length: u64, limit: usize) -> nix::Result<Vec<u8>> {
        if length > limit as u64 {
            return Err(Errno::EMSGSIZE);
        }
        let mut bytes = vec![0; length as usize];
        self.caller.read(start, &mut bytes)?;
        Ok(bytes)
    }

    fn read_words<const N: usize>(&self, start: u64) -> nix::Result<[u64; N]> {
        let mut words = [[0; 8]; N];
        self.caller.read(start, words.as_flattened_mut())?;
        Ok(words.map(u64::from_ne_bytes))
    }
}

fn family(name: &[u8]) -> Option<i32> {
    Some(u16::from_ne_bytes(*name.first_chunk()?).into())
}

fn internet_address(name: &[u8]) -> Option<SocketAddr> {
    let port = u16::from_be_bytes(*name.get(2..)?.first_chunk()?);
    match family(name)? {
        libc::AF_INET => Some((*name[4..].first_chunk::<4>()?, port).into()),
        libc::AF_INET6 => {
            let ip = Ipv6Addr::from(*name.get(8..)?.first_chunk::<16>()?);
            let scope = name[24..].first_chunk().copied().map_or(0, u32::from_ne_bytes);
            Some(SocketAddrV6::new(ip, port, 0, scope).into())
        }
        _ => None,
    }
}

/// For the unspecified address the kernel would take the socket's own, which the caller chooses.
fn with_loopback(mut address: SocketAddr) -> SocketAddr {
    let loopback: IpAddr = match address.ip() {
        ip if !ip.to_canonical().is_unspecified() => return address,
        IpAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
        IpAddr::V6(_) => Ipv4Addr::LOCALHOST.to_ipv6_mapped().into(),
    };
    address.set_ip(loopback);
    address
}

/// The family and length of `name`, and nothing else.
fn blank_address(name: &[u8]) -> Address {
    let mut storage = SockAddrStorage::zeroed();
    // SAFETY: The storage is of this type, and no shorter than any name that is read.
    let raw = unsafe {
        storage.view_as::<libc::sockaddr_storage>().ss_family = family(name).unwrap_or(0) as u16;
        SockAddr::new(storage, name.len() as u32)
    };
    Address { raw, _file: None }
}

/// Keeps the control messages that cut a datagram up. Others could steer it past its address.
fn udp_options(mut control: &[u8]) -> Vec<u8> {
    const HEADER: usize = size_of::<libc::cmsghdr>();
    let mut kept = Vec::new();
    while let Some(length) = control.first_chunk().copied().map(usize::from_ne_bytes)
        && (HEADER..=control.len()).contains(&length)
    {
        let (message, rest) = control.split_at(length.next_multiple_of(8).min(control.len()));
        if message[8..12] == libc::SOL_UDP.to_ne_bytes() {
            kept.extend(message);
        }
        control = rest;
    }
    kept
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn an_address_is_read_as_the_kernel_lays_it_out(ip: IpAddr, port: u16, cut in 0..8_usize) {
            let address = SocketAddr::new(ip, port);
            let raw = SockAddr::from(address);
            // SAFETY: The address has that many bytes.
            let name =
                unsafe { std::slice::from_raw_parts(raw.as_ptr().cast(), raw.len() as usize) };
            prop_assert_eq!(internet_address(name), Some(address));
            prop_assert_eq!(internet_address(&name[..cut]), None);
            prop_assert!(!with_loopback(address).ip().to_canonical().is_unspecified());
        }

        #[test]
        fn only_options_of_udp_are_kept(levels in prop::collection::vec(0..42_i32, 0..6)) {
            let message = |level: &i32| {
                [&18_usize.to_ne_bytes()[..], &level.to_ne_bytes(), &[0; 12]].concat()
            };
            let all: Vec<u8> = levels.iter().flat_map(message).collect();
            let wanted = levels.iter().filter(|&&level| level == libc::SOL_UDP).flat_map(message);
            prop_assert_eq!(udp_options(&all), wanted.collect::<Vec<u8>>());
        }
    }
}
