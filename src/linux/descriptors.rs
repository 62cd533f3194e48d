//! Waiting on descriptors, and handing one to another process.

use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::time::Instant;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};

/// A descriptor, and the events to wait for on it.
pub type Interest<'a> = (BorrowedFd<'a>, PollFlags);

/// Waits for an event or the deadline, and gives what happened on each descriptor.
pub fn wait_for<const N: usize>(
    watched: [Option<Interest>; N],
    deadline: Option<Instant>,
) -> [PollFlags; N] {
    let present = watched.iter().flatten();
    let mut polled: Vec<_> = present.map(|&(file, events)| PollFd::new(file, events)).collect();
    // An interrupted wait reports no event, and the caller's loop comes round again.
    let _ = poll(&mut polled, time_left(deadline));
    let mut events = polled.iter().map(PollFd::revents);
    watched.map(|slot| match slot {
        Some(_) => events.next().flatten().unwrap_or(PollFlags::empty()),
        None => PollFlags::empty(),
    })
}

/// Whether there is nothing to read now, not even the end.
pub fn is_quiet(source: impl AsFd) -> bool {
    let [events] = wait_for([Some((source.as_fd(), PollFlags::POLLIN))], Some(Instant::now()));
    events.is_empty()
}

/// Sends one byte, with a copy of `descriptor`.
pub fn send_descriptor(socket: impl AsFd, byte: u8, descriptor: impl AsFd) -> io::Result<()> {
    let descriptors = [descriptor.as_fd().as_raw_fd()];
    let rights = [ControlMessage::ScmRights(&descriptors)];
    let bytes = [byte];
    let data = [IoSlice::new(&bytes)];
    sendmsg::<()>(socket.as_fd().as_raw_fd(), &data, &rights, MsgFlags::MSG_NOSIGNAL, None)?;
    Ok(())
}

/// What [`send_descriptor`] sent, or `None` when the sender has hung up.
pub fn receive_descriptor(socket: impl AsFd) -> io::Result<Option<(u8, OwnedFd)>> {
    let mut byte = [0];
    let mut data = [IoSliceMut::new(&mut byte)];
    let mut space = nix::cmsg_space!(RawFd);
    let socket = socket.as_fd().as_raw_fd();
    let message = recvmsg::<()>(socket, &mut data, Some(&mut space), MsgFlags::MSG_CMSG_CLOEXEC)?;
    let Some(ControlMessageOwned::ScmRights(received)) = message.cmsgs()?.next() else {
        return Ok(None);
    };
    // SAFETY: The kernel has just made the descriptor, so it has no other owner.
    let descriptor = received.first().map(|&number| unsafe { OwnedFd::from_raw_fd(number) });
    Ok(descriptor.map(|descriptor| (byte[0], descriptor)))
}

/// Rounded up, so that `poll` does not wake early and spin.
fn time_left(deadline: Option<Instant>) -> PollTimeout {
    let Some(deadline) = deadline else { return PollTimeout::NONE };
    let left = deadline.saturating_duration_since(Instant::now());
    u16::try_from(left.as_micros().div_ceil(1000)).unwrap_or(u16::MAX).into()
}
