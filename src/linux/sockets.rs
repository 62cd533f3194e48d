//! A command's socket as the gate holds it, and who listens where on this machine.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use nix::sys::stat::fstat;
use nix::unistd::Pid;
use socket2::{Domain, Type};

use super::listening::tcp_listeners;

const LISTENING: &str = "0A";
const UNIX_LISTENING: &[u8] = b"00010000";
const UNIX_DATAGRAM: &[u8] = b"0002";

/// Tells a socket from all others that are open.
pub type SocketId = u64;

/// What a command is about to do with a socket.
#[derive(Debug)]
pub enum SocketCall {
    /// With the address, if that is an internet one.
    Bind(Option<SocketAddr>),
    Listen,
    Connect(Peer),
    Send(Peer),
}

#[derive(Debug)]
pub enum Peer {
    /// Never the unspecified address, nor an IPv4 one that is mapped into IPv6.
    Internet(SocketAddr),
    Path(PathBuf),
    /// The sockets that have the abstract name.
    Abstract(Vec<SocketId>),
}

/// The very socket that the command has, so what is done to it here holds there.
pub struct Socket {
    pub(super) handle: socket2::Socket,
    pub(super) domain: Domain,
    pub is_datagram: bool,
    pub id: SocketId,
}

impl Socket {
    pub(super) fn new(descriptor: OwnedFd) -> io::Result<Self> {
        let handle = socket2::Socket::from(descriptor);
        Ok(Self {
            domain: handle.domain()?,
            is_datagram: handle.r#type()? == Type::DGRAM,
            id: fstat(&handle)?.st_ino,
            handle,
        })
    }

    /// `None` unless it is an internet socket.
    pub fn address(&self) -> Option<SocketAddr> {
        self.handle.local_addr().ok()?.as_socket()
    }

    /// From now on it hears only loopback, in both families. No command has the right to undo it.
    pub fn keep_to_loopback(&self) -> io::Result<()> {
        const LOOPBACK: &[u8] = b"lo";
        if self.handle.device()?.as_deref() == Some(LOOPBACK) {
            return Ok(());
        }
        self.handle.bind_device(Some(LOOPBACK))
    }

    /// The address that a server on 127.0.0.1 will see it come from.
    pub fn fix_source(&self) -> io::Result<SocketAddr> {
        let loopback = Ipv4Addr::LOCALHOST;
        if self.address().is_some_and(|address| address.port() == 0) {
            let is_ipv6 = self.domain == Domain::IPV6;
            let ip: IpAddr =
                if is_ipv6 { loopback.to_ipv6_mapped().into() } else { loopback.into() };
            self.handle.bind(&SocketAddr::new(ip, 0).into())?;
        }
        let address = self.address().ok_or(io::ErrorKind::InvalidInput)?;
        let ip = Some(address.ip().to_canonical()).filter(|ip| !ip.is_unspecified());
        Ok(SocketAddr::new(ip.unwrap_or(loopback.into()), address.port()))
    }
}

/// Every socket that could get what is sent to this address of this machine.
pub fn listeners(address: SocketAddr, is_datagram: bool) -> Vec<SocketId> {
    let could_hear = |bound: SocketAddr| {
        let ip = bound.ip().to_canonical();
        let is_wildcard = ip.is_unspecified() && (ip.is_ipv6() || address.is_ipv4());
        bound.port() == address.port() && (is_wildcard || ip == address.ip())
    };
    bound_sockets(is_datagram).filter(|(bound, _)| could_hear(*bound)).map(|(_, id)| id).collect()
}

/// Every socket that listens or has a name, and some others.
pub fn serving_sockets() -> HashSet<SocketId> {
    let internet = bound_sockets(false).chain(bound_sockets(true)).map(|(_, id)| id);
    let table = fs::read("/proc/net/unix").unwrap_or_default();
    let unix = table.split(|&byte| byte == b'\n').filter_map(unix_server);
    internet.chain(unix).collect()
}

/// The sockets that answer to an abstract name, in the network of `caller`.
pub(super) fn abstract_listeners(caller: Pid, name: &[u8]) -> Vec<SocketId> {
    let shown = name.iter().map(|&byte| if byte == 0 { b'@' } else { byte });
    let ending: Vec<u8> = std::iter::once(b' ').chain(shown).collect();
    let table = fs::read(format!("/proc/{caller}/net/unix")).unwrap_or_default();
    let lines = table.split(|&byte| byte == b'\n');
    lines.filter(|line| line.ends_with(&ending)).filter_map(unix_server).collect()
}

fn unix_server(line: &[u8]) -> Option<SocketId> {
    let fields: Vec<_> = line.split(|&byte| byte == b' ').filter(|it| !it.is_empty()).collect();
    let [_, _, _, flags, kind, _, id, ..] = fields[..] else { return None };
    let id = str::from_utf8(id).ok()?.parse().ok()?;
    (flags == UNIX_LISTENING || kind == UNIX_DATAGRAM).then_some(id)
}

fn bound_sockets(is_datagram: bool) -> impl Iterator<Item = (SocketAddr, SocketId)> {
    let tables = if is_datagram { ["udp", "udp6"] } else { ["tcp", "tcp6"] };
    [Domain::IPV4, Domain::IPV6].into_iter().zip(tables).flat_map(move |(family, table)| {
        let told = if is_datagram { None } else { tcp_listeners(family) };
        told.unwrap_or_else(|| read_table(table, is_datagram))
    })
}

fn read_table(name: &str, is_datagram: bool) -> Vec<(SocketAddr, SocketId)> {
    let Ok(file) = File::open(format!("/proc/net/{name}")) else { return Vec::new() };
    let lines = BufReader::new(file).lines().map_while(Result::ok).skip(1);
    let parse = |line: String| {
        let fields: Vec<_> = line.split_whitespace().collect();
        let [_, address, _, state, _, _, _, _, _, id, ..] = fields[..] else { return None };
        let entry = (parse_address(address)?, id.parse().ok()?);
        (is_datagram || state == LISTENING).then_some(entry)
    };
    // The kernel lists those that listen first, so the many connections need not be read.
    lines.map_while(parse).collect()
}

/// The address is in words of 32 bits, each in the machine's byte order.
fn parse_address(text: &str) -> Option<SocketAddr> {
    let (words, port) = text.split_once(':')?;
    let mut bytes = hex::decode(words).ok()?;
    for word in bytes.as_chunks_mut::<4>().0 {
        *word = u32::from_be_bytes(*word).to_ne_bytes();
    }
    let ip = match <[u8; 4]>::try_from(&bytes[..]) {
        Ok(short) => IpAddr::from(short),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(&bytes[..]).ok()?),
    };
    Some(SocketAddr::new(ip, u16::from_str_radix(port, 16).ok()?))
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, UdpSocket};

    use super::*;

    #[test]
    fn a_listener_is_found_at_its_own_address_only() {
        let server = TcpListener::bind("127.0.0.77:0").unwrap();
        let address = server.local_addr().unwrap();
        let id = fstat(&server).unwrap().st_ino;
        assert_eq!(listeners(address, false), [id]);
        assert!(!listeners(address, true).contains(&id));
        assert!(!listeners((Ipv4Addr::LOCALHOST, address.port()).into(), false).contains(&id));

        let datagrams = UdpSocket::bind("127.0.0.77:0").unwrap();
        let id = fstat(&datagrams).unwrap().st_ino;
        assert_eq!(listeners(datagrams.local_addr().unwrap(), true), [id]);
        assert!(serving_sockets().contains(&id));
    }

    #[test]
    fn both_of_the_kernels_lists_have_every_listener() {
        for (family, table, address) in
            [(Domain::IPV4, "tcp", "127.0.0.78:0"), (Domain::IPV6, "tcp6", "[::ffff:127.0.0.78]:0")]
        {
            // More than the kernel's first datagram holds.
            let servers: Vec<_> = (0..100).map(|_| TcpListener::bind(address).unwrap()).collect();
            let lists = [tcp_listeners(family).unwrap(), read_table(table, false)];
            for server in &servers {
                let entry = (server.local_addr().unwrap(), fstat(server).unwrap().st_ino);
                assert!(lists.iter().all(|list| list.contains(&entry)), "{entry:?}");
            }
        }
    }
}
