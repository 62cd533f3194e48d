//! Which calls a gate stops besides those that change files.

use serde::{Deserialize, Serialize};

const ABI_WITH_SCOPES: u8 = 6;
const ABI_WITH_UNIX_PATHS: u8 = 9;

/// A stop costs time, so what Landlock can judge is left to it.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Screening {
    /// Calls that give a socket an address or a peer.
    pub sockets: bool,
    /// Whether only allowed hosts may be reached.
    pub hosts: bool,
    pub signals: bool,
    /// Calls that set another process's limits or priority.
    pub processes: bool,
}

impl Screening {
    /// `hosts` needs [`can_take_sockets`].
    pub fn new(abi: u8, hosts: bool) -> Self {
        Self {
            sockets: (hosts || abi < ABI_WITH_UNIX_PATHS) && can_take_sockets(),
            hosts,
            signals: abi < ABI_WITH_SCOPES,
            processes: true,
        }
    }
}

/// Docker's default filter refuses `pidfd_getfd`. The kernel's answer to no pidfd is `EBADF`.
pub fn can_take_sockets() -> bool {
    // SAFETY: The call takes no pointer.
    let result = unsafe { libc::syscall(libc::SYS_pidfd_getfd, -1, 0, 0) };
    nix::Error::result(result) == Err(nix::Error::EBADF)
}
