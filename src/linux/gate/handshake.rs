//! Hands a runner's calls over to the server: one byte each way, and nothing more is read.

use std::io::{self, IoSlice, IoSliceMut, Write};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::prctl;
use nix::sys::socket::{
    ControlMessage, ControlMessageOwned, MsgFlags, UnixCredentials, recv, recvmsg, sendmsg,
    setsockopt, sockopt,
};
use nix::unistd::Pid;

use super::filter;
use super::listener::Listener;
use super::stop::{Stopper, Way};
use super::tracer::Tracer;

/// Without it, a side that is stopped or stuck would hang the other for good.
const PATIENCE_MS: u16 = 30_000;

/// Puts this process, which must have one OS thread, and all its later descendants behind the gate.
/// Returns once the server serves it. After an error the process must run no command.
pub fn enter(way: Way, channel: &UnixStream) -> io::Result<()> {
    match way {
        Way::Listener => match filter::install_for_listener() {
            Ok(listener) => greet(channel, Some(listener)),
            Err(error) => {
                send(channel, error.raw_os_error().unwrap_or(libc::EIO) as u8, None)?;
                Err(error)
            }
        },
        Way::Tracer => {
            let was_dumpable = prctl::get_dumpable()?;
            prctl::set_dumpable(true)?;
            let seized = greet(channel, None);
            prctl::set_dumpable(was_dumpable)?;
            seized?;
            filter::install_for_tracer()
        }
    }
}

fn greet(channel: &UnixStream, listener: Option<OwnedFd>) -> io::Result<()> {
    send(channel, 0, listener)?;
    await_byte(channel)?;
    let mut status = [0];
    let length = recv(channel.as_raw_fd(), &mut status, MsgFlags::empty())?;
    check(&status[..length])
}

fn send(channel: &UnixStream, status: u8, listener: Option<OwnedFd>) -> io::Result<()> {
    // The kernel translates the pid in these, should the server be in another namespace.
    let credentials = UnixCredentials::new();
    let descriptors: Vec<RawFd> = listener.iter().map(AsRawFd::as_raw_fd).collect();
    let attached =
        [ControlMessage::ScmCredentials(&credentials), ControlMessage::ScmRights(&descriptors)];
    let flags = MsgFlags::MSG_NOSIGNAL;
    sendmsg::<()>(channel.as_raw_fd(), &[IoSlice::new(&[status])], &attached, flags, None)?;
    Ok(())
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
