//! Hands a runner's calls over to the server: one byte each way, and nothing more is read.

use std::io::{self, IoSlice, IoSliceMut, Write};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::prctl;
use nix::sys::socket::{
    ControlMessageOwned, MsgFlags, UnixCredentials, recv, recvmsg, setsockopt, sockopt,
};
use nix::unistd::Pid;
use socket2::MsgHdr;

use super::filter;
use super::listener::Listener;
use super::screening::Screening;
use super::stop::{Stopper, Way};
use super::tracer::Tracer;

/// Without it, a side that is stopped or stuck would hang the other for good.
const PATIENCE_MS: u16 = 30_000;

/// Puts this process, which must have one OS thread, and all its later descendants behind the gate.
/// Returns once the server serves it. After an error the process must run no command.
pub fn enter(way: Way, screening: Screening, channel: &UnixStream) -> io::Result<()> {
    // No command can learn it: it is gone from a child's memory once that runs a program.
    let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
    let password = high ^ low;
    match way {
        Way::Listener => match filter::install_for_listener(screening, password) {
            Ok(listener) => greet(channel, Some(listener), password),
            Err(error) => {
                send(channel, error.raw_os_error().unwrap_or(libc::EIO) as u8, None, password)?;
                Err(error)
            }
        },
        Way::Tracer => {
            let was_dumpable = prctl::get_dumpable()?;
            prctl::set_dumpable(true)?;
            let seized = greet(channel, None, password);
            prctl::set_dumpable(was_dumpable)?;
            seized?;
            filter::install_for_tracer(screening)
        }
    }
}

fn greet(channel: &UnixStream, listener: Option<OwnedFd>, password: u64) -> io::Result<()> {
    send(channel, 0, listener, password)?;
    await_byte(channel)?;
    let mut status = [0];
    let length = recv(channel.as_raw_fd(), &mut status, MsgFlags::empty())?;
    check(&status[..length])
}

/// The call is raw, because no wrapper has room for the password.
fn send(
    channel: &UnixStream,
    status: u8,
    listener: Option<OwnedFd>,
    password: u64,
) -> io::Result<()> {
    // The kernel translates the pid in these, should the server be in another namespace.
    let own = UnixCredentials::new();
    let credentials = [own.pid().cast_unsigned(), own.uid(), own.gid()];
    let mut control = control_message(libc::SCM_CREDENTIALS, &credentials);
    if let Some(listener) = &listener {
        control.extend(control_message(libc::SCM_RIGHTS, &[listener.as_raw_fd().cast_unsigned()]));
    }
    let status = [status];
    let buffers = [IoSlice::new(&status)];
    let message = MsgHdr::new().with_buffers(&buffers).with_control(&control);
    let socket = channel.as_raw_fd();
    // SAFETY: `MsgHdr` is a `msghdr`, and the kernel only reads what that points to.
    let result = unsafe {
        libc::syscall(libc::SYS_sendmsg, socket, &raw const message, libc::MSG_NOSIGNAL, password)
    };
    Ok(Errno::result(result).map(drop)?)
}

fn control_message(kind: i32, words: &[u32]) -> Vec<u8> {
    let length = size_of::<libc::cmsghdr>() + size_of_val(words);
    let mut message = length.to_ne_bytes().to_vec();
    message.extend([libc::SOL_SOCKET, kind].map(i32::to_ne_bytes).as_flattened());
    message.extend(words.iter().flat_map(|word| word.to_ne_bytes()));
    message.resize(length.next_multiple_of(size_of::<usize>()), 0);
    message
}

/// The server's half. Returns the runner too.
pub(super) fn accept(way: Way, mut channel: &UnixStream) -> io::Result<(Box<dyn Stopper>, Pid)> {
    let (runner, listener) = receive(channel)?;
    let stopper = start(way, runner, listener);
    let errno = stopper.as_ref().err().map(|error| error.raw_os_error().unwrap_or(libc::EIO));
    channel.write_all(&[errno.unwrap_or(0) as u8])?;
    Ok((stopper?, runner))
}

fn start(way: Way, runner: Pid, listener: Option<OwnedFd>) -> io::Result<Box<dyn Stopper>> {
    match (way, listener) {
        (Way::Listener, Some(listener)) => Ok(Box::new(Listener::new(listener, runner)?)),
        (Way::Tracer, None) => Ok(Box::new(Tracer::seize(runner)?)),
        _ => Err(Errno::EPROTO.into()),
    }
}

fn receive(channel: &UnixStream) -> io::Result<(Pid, Option<OwnedFd>)> {
    await_byte(channel)?;
    let mut status = [0];
    let mut buffers = [IoSliceMut::new(&mut status)];
    let mut space = nix::cmsg_space!(UnixCredentials, RawFd);
    let flags = MsgFlags::MSG_CMSG_CLOEXEC;
    setsockopt(channel, sockopt::PassCred, &true)?;
    let message = recvmsg::<()>(channel.as_raw_fd(), &mut buffers, Some(&mut space), flags)?;
    let mut runner = None;
    let mut descriptors = Vec::new();
    for attached in message.cmsgs()? {
        match attached {
            ControlMessageOwned::ScmCredentials(sender) => runner = Some(sender.pid()),
            ControlMessageOwned::ScmRights(numbers) => {
                // SAFETY: The kernel has just made these descriptors.
                let own = |number| unsafe { OwnedFd::from_raw_fd(number) };
                descriptors.extend(numbers.into_iter().map(own));
            }
            _ => {}
        }
    }
    let length = message.bytes;
    setsockopt(channel, sockopt::PassCred, &false)?;
    check(&status[..length])?;
    let runner = runner.ok_or(Errno::EPROTO)?;
    Ok((Pid::from_raw(runner), descriptors.pop()))
}

/// The byte is zero, or the other side's `errno`.
fn check(status: &[u8]) -> io::Result<()> {
    match status.first() {
        None => Err(io::Error::other("the other side of the gate has ended")),
        Some(0) => Ok(()),
        Some(&errno) => Err(io::Error::from_raw_os_error(errno.into())),
    }
}

/// Lets the channel be a blocking socket or not.
fn await_byte(channel: &UnixStream) -> io::Result<()> {
    loop {
        match poll(&mut [PollFd::new(channel.as_fd(), PollFlags::POLLIN)], PATIENCE_MS) {
            Err(Errno::EINTR) => {}
            Ok(0) => return Err(Errno::ETIMEDOUT.into()),
            result => return Ok(result.map(drop)?),
        }
    }
}
