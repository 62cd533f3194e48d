//! Reads the memory and the open files of an OS thread that is stopped.
//!
//! The kernel might succeed where these fail, so their errors always refuse the call.

use std::fs;
use std::io::IoSliceMut;
use std::os::fd::{OwnedFd, RawFd};

use nix::errno::Errno;
use nix::fcntl::{OFlag, open};
use nix::sys::stat::Mode;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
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
        let status = self.read_entry("status")?;
        let status = String::from_utf8_lossy(&status);
        let process = status.lines().find_map(|line| line.strip_prefix("Tgid:"));
        self.open(&format!("../{}", process.ok_or(Errno::ESRCH)?.trim()))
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
