//! Reads the memory and the open files of an OS thread that is stopped.
//!
//! The kernel might succeed where these fail, so their errors always refuse the call.

use std::fs;
use std::io::{IoSlice, IoSliceMut};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

use nix::errno::Errno;
use nix::fcntl::{OFlag, open};
use nix::sys::stat::Mode;
use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};
use nix::unistd::Pid;

/// Divides every page size, so that a read which ends at a multiple touches one page.
const CHUNK: usize = 4096;
/// Enough for most paths.
const FIRST_READ: usize = 256;

#[derive(Clone, Copy)]
pub(super) struct Caller(pub Pid);

impl Caller {
    pub fn read(self, address: u64, buffer: &mut [u8]) -> nix::Result<()> {
        let wanted = RemoteIoVec { base: address as usize, len: buffer.len() };
        match process_vm_readv(self.0, &mut [IoSliceMut::new(buffer)], &[wanted]) {
            Ok(length) if length == wanted.len => Ok(()),
            Ok(_) => Err(Errno::EFAULT),
            Err(Errno::EPERM) => Err(Errno::EACCES),
            Err(errno) => Err(errno),
        }
    }

    pub fn read_string(self, address: u64) -> nix::Result<Vec<u8>> {
        let mut text = Vec::new();
        while text.len() < libc::PATH_MAX as usize {
            let start = text.len();
            let next = address.wrapping_add(start as u64);
            let length = (CHUNK - next as usize % CHUNK).min(start + FIRST_READ);
            text.resize(start + length, 0);
            self.read(next, &mut text[start..])?;
            if let Some(end) = memchr::memchr(0, &text[start..]) {
                text.truncate(start + end);
                return Ok(text);
            }
        }
        Err(Errno::ENAMETOOLONG)
    }

    pub fn write(self, address: u64, bytes: &[u8]) -> nix::Result<()> {
        let place = RemoteIoVec { base: address as usize, len: bytes.len() };
        process_vm_writev(self.0, &[IoSlice::new(bytes)], &[place]).map(drop)
    }

    /// A duplicate of one of the caller's descriptors.
    pub fn take(self, descriptor: RawFd) -> nix::Result<OwnedFd> {
        /// Linux 6.9. Before it, only a process's first OS thread has a pidfd.
        const OF_THREAD: i32 = libc::O_EXCL;
        let process = descriptor_call(libc::SYS_pidfd_open, self.0.as_raw(), OF_THREAD);
        let process = process.or_else(|_| {
            let first = self.field("status", "Tgid:").and_then(|id| id.parse().ok());
            descriptor_call(libc::SYS_pidfd_open, first.ok_or(Errno::ESRCH)?, 0)
        })?;
        descriptor_call(libc::SYS_pidfd_getfd, process.as_raw_fd(), descriptor)
    }

    /// The value of the line that starts with `label`.
    pub fn field(self, entry: &str, label: &str) -> Option<String> {
        let text = self.read_entry(entry).ok()?;
        let text = String::from_utf8_lossy(&text);
        Some(text.lines().find_map(|line| line.strip_prefix(label))?.trim().to_owned())
    }

    pub fn root(self) -> nix::Result<OwnedFd> {
        self.open("root")
    }

    /// What a descriptor of the caller's stands for, or its working directory for `AT_FDCWD`.
    pub fn file(self, descriptor: RawFd) -> nix::Result<OwnedFd> {
        if descriptor == libc::AT_FDCWD {
            return self.open("cwd");
        }
        match self.open(&format!("fd/{descriptor}")) {
            Err(Errno::ENOENT) => Err(Errno::EBADF),
            result => result,
        }
    }

    /// What `/proc/self` is to the caller.
    pub fn process_folder(self) -> nix::Result<OwnedFd> {
        let process = self.field("status", "Tgid:").ok_or(Errno::EACCES)?;
        self.open(&format!("../{process}"))
    }

    /// What `/proc/thread-self` is to the caller.
    pub fn thread_folder(self) -> nix::Result<OwnedFd> {
        self.open(&format!("task/{}", self.0))
    }

    pub fn read_entry(self, entry: &str) -> nix::Result<Vec<u8>> {
        fs::read(format!("/proc/{}/{entry}", self.0)).map_err(|_| Errno::EACCES)
    }

    fn open(self, entry: &str) -> nix::Result<OwnedFd> {
        let path = format!("/proc/{}/{entry}", self.0);
        open(path.as_str(), OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty())
    }
}

/// For a call that takes plain numbers, and makes a descriptor.
fn descriptor_call(number: i64, first: i32, second: i32) -> nix::Result<OwnedFd> {
    // SAFETY: The call takes no pointer.
    let descriptor = Errno::result(unsafe { libc::syscall(number, first, second, 0) })?;
    // SAFETY: The kernel has just made this descriptor.
    Ok(unsafe { OwnedFd::from_raw_fd(descriptor as RawFd) })
}
