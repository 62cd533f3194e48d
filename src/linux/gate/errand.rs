//! A socket call that the gate makes for its caller, who so cannot change what was judged.

use std::io::{self, IoSlice};
use std::net::Shutdown;
use std::os::fd::OwnedFd;

use nix::errno::Errno;
use socket2::{Domain, MsgHdr, SockAddr};

use super::caller::Caller;
use crate::linux::sockets::Socket;

pub(super) struct Errand {
    pub socket: Socket,
    pub work: Work,
}

pub(super) enum Work {
    /// A name in the file system must be made under the caller's own rights. What it gives the
    /// socket is checked again when that listens.
    LeaveToCaller,
    Listen {
        backlog: i32,
    },
    Connect(Address),
    Send(Datagram),
}

pub(super) struct Address {
    pub raw: SockAddr,
    /// The socket file that `raw` leads to.
    pub _file: Option<OwnedFd>,
}

pub(super) struct Datagram {
    pub to: Option<Address>,
    pub bytes: Vec<u8>,
    pub control: Vec<u8>,
    pub flags: i32,
    /// For `sendmmsg`, which sends only its first message: where it wants the length.
    pub report: Option<(Caller, u64)>,
}

impl Errand {
    pub fn may_block(&self) -> bool {
        let could_wait = match self.work {
            Work::LeaveToCaller | Work::Listen { .. } => false,
            Work::Connect(_) => !self.socket.is_datagram,
            Work::Send(_) => self.socket.domain == Domain::UNIX,
        };
        could_wait && !self.socket.handle.nonblocking().unwrap_or(false)
    }

    /// What the caller's own call is to return.
    pub fn run(&self) -> nix::Result<u64> {
        let socket = &self.socket.handle;
        match &self.work {
            Work::LeaveToCaller => Err(Errno::ENOSYS),
            Work::Listen { backlog } => socket.listen(*backlog).map(|()| 0).map_err(errno_of),
            Work::Connect(to) => socket.connect(&to.raw).map(|()| 0).map_err(errno_of),
            Work::Send(datagram) => self.send(datagram),
        }
    }

    /// Ends a wait that nobody needs any more.
    pub fn abandon(&self) {
        if let Work::Connect(_) = self.work {
            let _ = self.socket.handle.shutdown(Shutdown::Both);
        }
    }

    fn send(&self, datagram: &Datagram) -> nix::Result<u64> {
        const HARMLESS_FLAGS: i32 = libc::MSG_DONTWAIT | libc::MSG_MORE | libc::MSG_CONFIRM;
        let buffers = [IoSlice::new(&datagram.bytes)];
        let mut message = MsgHdr::new().with_buffers(&buffers).with_control(&datagram.control);
        if let Some(to) = &datagram.to {
            message = message.with_addr(&to.raw);
        }
        let flags = datagram.flags & HARMLESS_FLAGS | libc::MSG_NOSIGNAL;
        let length = self.socket.handle.sendmsg(&message, flags).map_err(errno_of)?;
        match datagram.report {
            Some((caller, place)) => {
                caller.write(place, &(length as u32).to_ne_bytes()).map(|()| 1)
            }
            None => Ok(length as u64),
        }
    }
}

pub(super) fn errno_of(error: io::Error) -> Errno {
    Errno::from_raw(error.raw_os_error().unwrap_or(libc::EINVAL))
}
