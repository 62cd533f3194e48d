//! Kernel locks on byte ranges. They belong to an open file, so they exclude OS threads as well as
//! processes.

use std::fs::File;
use std::io;
use std::ops::Range;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};

/// Any number of locked ranges of one file, released on drop or when the process dies.
#[derive(Debug)]
pub struct RangeLock(File);

impl RangeLock {
    pub const EVERYTHING: Range<i64> = 0..i64::MAX;

    /// Holds nothing yet.
    pub fn new(file: File) -> Self {
        Self(file)
    }

    pub fn file(&self) -> &File {
        &self.0
    }

    /// Adds the range, unless someone else holds part of it. Never waits.
    pub fn try_take(&self, range: Range<i64>) -> io::Result<bool> {
        match fcntl(&self.0, FcntlArg::F_OFD_SETLK(&request(libc::F_WRLCK, range))) {
            Ok(_) => Ok(true),
            Err(Errno::EAGAIN | Errno::EACCES) => Ok(false),
            Err(errno) => Err(errno.into()),
        }
    }

    /// Asks without taking, so that two who ask at once do not mistake each other for the holder.
    pub fn is_held_elsewhere(&self, range: Range<i64>) -> io::Result<bool> {
        let mut probe = request(libc::F_WRLCK, range);
        fcntl(&self.0, FcntlArg::F_OFD_GETLK(&mut probe))?;
        Ok(i32::from(probe.l_type) != libc::F_UNLCK)
    }
}

impl Drop for RangeLock {
    fn drop(&mut self) {
        // Closing is not enough: a child between fork and exec shares the open file.
        let _ = fcntl(&self.0, FcntlArg::F_OFD_SETLK(&request(libc::F_UNLCK, Self::EVERYTHING)));
    }
}

fn request(kind: i32, range: Range<i64>) -> libc::flock {
    let (l_start, l_len) = (range.start, range.end - range.start);
    libc::flock { l_type: kind as i16, l_whence: libc::SEEK_SET as i16, l_start, l_len, l_pid: 0 }
}
