//! Terminals for commands.

use std::io;
use std::os::fd::OwnedFd;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::pty::{Winsize, openpty};

/// How many terminals a sandbox gets where it has no `/dev/pts` of its own.
pub const RESERVED_TERMINALS: usize = 8;
const SIZE: Winsize = Winsize { ws_col: 120, ws_row: 40, ws_xpixel: 0, ws_ypixel: 0 };

pub struct Terminal {
    pub master: OwnedFd,
    pub slave: OwnedFd,
}

pub enum Terminals {
    OnDemand,
    /// The user's other terminals share `/dev/pts`. So the sandbox is granted only these, which had
    /// to be opened before it was made.
    Reserved(Vec<Terminal>),
}

impl Terminals {
    pub(super) fn reserve() -> Self {
        Self::Reserved((0..RESERVED_TERMINALS).filter_map(|_| open().ok()).collect())
    }

    pub fn take(&mut self) -> Option<Terminal> {
        match self {
            Self::OnDemand => open().ok(),
            Self::Reserved(terminals) => terminals.pop(),
        }
    }
}

/// Makes standard output this session's controlling terminal. Makes only system calls.
pub fn take_terminal() -> io::Result<()> {
    // SAFETY: This request reads no memory.
    Errno::result(unsafe { libc::ioctl(libc::STDOUT_FILENO, libc::TIOCSCTTY as _, 0) })?;
    Ok(())
}

fn open() -> nix::Result<Terminal> {
    let pair = openpty(&SIZE, None)?;
    for end in [&pair.master, &pair.slave] {
        fcntl(end, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
    }
    Ok(Terminal { master: pair.master, slave: pair.slave })
}
