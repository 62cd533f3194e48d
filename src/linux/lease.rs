//! Asks the kernel whether any process could still write to a file.

use std::fs::File;
use std::os::fd::AsRawFd;

use nix::errno::Errno;

/// The same on every architecture that we build for. `libc` lacks it.
const F_SETSIG: i32 = 10;

/// Whether some process has the file open or mapped for writing. `None` if the kernel will not say,
/// as for another user's file. `file` must be open for reading only.
pub fn has_writer(file: &File) -> Option<bool> {
    // SAFETY: The descriptor is open, and these requests take a plain number.
    let ask = |request, value: i32| unsafe { libc::fcntl(file.as_raw_fd(), request, value) };
    // A writer that came during the lease would raise SIGIO, which kills. SIGURG does nothing.
    Errno::result(ask(F_SETSIG, libc::SIGURG)).ok()?;
    match Errno::result(ask(libc::F_SETLEASE, libc::F_RDLCK)) {
        Ok(_) => {
            ask(libc::F_SETLEASE, libc::F_UNLCK);
            Some(false)
        }
        Err(Errno::EAGAIN) => Some(true),
        Err(_) => None,
    }
}
