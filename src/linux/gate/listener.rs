//! Stops calls with a seccomp listener.
//!
//! Until a call is taken from the kernel, a signal can interrupt it. So while the gate's OS thread
//! is busy, a stand-in takes the calls that arrive, and queues them. An [`Escort`] undoes the
//! interruptions that still happen.

use std::collections::VecDeque;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;
use std::{io, mem, thread};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::unistd::Pid;

use super::escort::Escort;
use super::stop::{Bell, Event, Stop, Stopper};

/// Has the caller and the gate hand their CPU to each other. Linux 6.6.
const SYNCHRONOUS_WAKE_UP: libc::c_ulong = 1;

pub(super) struct Listener {
    shared: Arc<Shared>,
    bell: Arc<EventFd>,
    is_stand_in_on: bool,
    escort: Escort,
}

struct Shared {
    listener: OwnedFd,
    /// What the stand-in has taken. Only the holder of this lock takes, so taking never blocks.
    queue: Mutex<VecDeque<Stop>>,
    /// What the stand-in waits for.
    duty: Epoll,
    dismissal: EventFd,
}

impl Listener {
    pub fn new(listener: OwnedFd, runner: Pid) -> io::Result<Self> {
        let request = libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS;
        // SAFETY: The argument is a plain number. An older kernel refuses it, and is only slower.
        unsafe { libc::ioctl(listener.as_raw_fd(), request, SYNCHRONOUS_WAKE_UP) };
        let flags = EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK;
        let bell = Arc::new(EventFd::from_flags(flags)?);
        let dismissal = EventFd::from_flags(flags)?;
        let duty = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        duty.add(&listener, EpollEvent::empty())?;
        duty.add(&dismissal, EpollEvent::new(EpollFlags::EPOLLIN, 0))?;
        let shared = Arc::new(Shared { listener, queue: Mutex::default(), duty, dismissal });
        let stand_in = Arc::clone(&shared);
        thread::Builder::new().name("gate-stand-in".into()).spawn(move || stand_in.stand_in())?;
        Ok(Self { shared, bell, is_stand_in_on: false, escort: Escort::new(runner) })
    }

    fn respond(&mut self, mut response: libc::seccomp_notif_resp) -> io::Result<()> {
        // Otherwise this caller's next call would wake the stand-in for nothing.
        self.set_stand_in(false)?;
        // SAFETY: The request takes this structure.
        match unsafe { self.shared.control(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response) } {
            Ok(()) | Err(Errno::ENOENT) => Ok(()),
            Err(errno) => Err(errno.into()),
        }
    }

    fn set_stand_in(&mut self, on: bool) -> io::Result<()> {
        if on != self.is_stand_in_on {
            let events = if on { EpollFlags::EPOLLIN } else { EpollFlags::empty() };
            self.shared.duty.modify(&self.shared.listener, &mut EpollEvent::new(events, 0))?;
            self.is_stand_in_on = on;
        }
        Ok(())
    }
}

impl Stopper for Listener {
    fn next(&mut self, until: Option<Instant>) -> io::Result<Event> {
        self.set_stand_in(false)?;
        let left = until.map(|due| due.saturating_duration_since(Instant::now()));
        let timeout = left.map(|left| u16::try_from(left.as_millis() + 1).unwrap_or(u16::MAX));
        let mut queue = self.shared.queue();
        let event = match queue.pop_front() {
            Some(stop) => Event::Stopped(stop),
            None => self.shared.take(&self.bell, timeout.into())?.unwrap_or_else(|| {
                let _ = self.bell.read();
                Event::Woken
            }),
        };
        drop(queue);
        self.set_stand_in(true)?;
        match event {
            Event::Stopped(stop) if Escort::is_concerned(&stop) => {
                self.escort.prepare_for(&stop);
                self.answer(&stop, Ok(()))?;
                Ok(Event::Woken)
            }
            event => Ok(event),
        }
    }

    fn answer(&mut self, stop: &Stop, answer: Result<(), Errno>) -> io::Result<()> {
        let (error, flags) = match answer {
            Ok(()) => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Err(errno) => (-(errno as i32), 0),
        };
        self.respond(libc::seccomp_notif_resp { id: stop.id, val: 0, error, flags })
    }

    fn complete(&mut self, stop: &Stop, value: u64) -> io::Result<()> {
        let val = value.cast_signed();
        self.respond(libc::seccomp_notif_resp { id: stop.id, val, error: 0, flags: 0 })
    }

    fn is_waiting(&self, stop: &Stop) -> bool {
        let mut id = stop.id;
        // SAFETY: The request takes a 64-bit number.
        unsafe { self.shared.control(libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut id) }.is_ok()
    }

    fn bell(&self) -> Bell {
        let bell = Arc::clone(&self.bell);
        Arc::new(move || {
            let _ = bell.write(1);
        })
    }
}

impl Drop for Listener {
    /// Once the stand-in has let go too, the kernel fails every stopped call with `ENOSYS`.
    fn drop(&mut self) {
        let _ = self.shared.dismissal.write(1);
    }
}

impl Shared {
    fn queue(&self) -> MutexGuard<'_, VecDeque<Stop>> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn stand_in(&self) {
        loop {
            let _ = self.duty.wait(&mut [EpollEvent::empty()], PollTimeout::NONE);
            let mut queue = self.queue();
            match self.take(&self.dismissal, PollTimeout::ZERO) {
                Ok(Some(Event::Stopped(stop))) => queue.push_back(stop),
                Ok(Some(Event::Woken)) => {}
                Ok(Some(Event::Ended) | None) | Err(_) => return,
            }
        }
    }

    /// `None` if `bell` has rung.
    fn take(&self, bell: &EventFd, timeout: PollTimeout) -> io::Result<Option<Event>> {
        let mut watched =
            [self.listener.as_fd(), bell.as_fd()].map(|file| PollFd::new(file, PollFlags::POLLIN));
        match poll(&mut watched, timeout) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(errno) => return Err(errno.into()),
        }
        let [calls, rung] = watched.map(|file| file.revents().unwrap_or(PollFlags::empty()));
        if rung.contains(PollFlags::POLLIN) {
            Ok(None)
        } else if calls.contains(PollFlags::POLLIN) {
            self.receive().map(Some)
        } else if calls.contains(PollFlags::POLLHUP) {
            Ok(Some(Event::Ended))
        } else {
            Ok(Some(Event::Woken))
        }
    }

    fn receive(&self) -> io::Result<Event> {
        // SAFETY: It holds only numbers, and the kernel wants them zero.
        let mut call: libc::seccomp_notif = unsafe { mem::zeroed() };
        // SAFETY: The request takes this structure.
        match unsafe { self.control(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call) } {
            Ok(()) => Ok(Event::Stopped(Stop {
                id: call.id,
                caller: Pid::from_raw(call.pid.cast_signed()),
                number: call.data.nr.into(),
                arguments: call.data.args,
            })),
            Err(Errno::ENOENT) => Ok(Event::Woken),
            Err(errno) => Err(errno.into()),
        }
    }

    /// # Safety
    /// `T` must be what `request` takes.
    unsafe fn control<T>(&self, request: libc::Ioctl, argument: &mut T) -> nix::Result<()> {
        loop {
            // SAFETY: The caller has promised it.
            let result =
                unsafe { libc::ioctl(self.listener.as_raw_fd(), request, &raw mut *argument) };
            match Errno::result(result) {
                Err(Errno::EINTR) => {}
                result => return result.map(drop),
            }
        }
    }
}
