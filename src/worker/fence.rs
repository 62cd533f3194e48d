//! Keeps language servers, which can run a project's code, from its protected paths, and to the
//! allowed hosts.

use std::os::unix::net::UnixStream;

use anyhow::Result;

use crate::linux::FileCall;
use crate::linux::gate::{Gate, Judge, Verdict, Way};
use crate::linux::sockets::{Socket, SocketCall};
use crate::network::Screen;
use crate::protected::Watch;
use crate::sandbox::ModeGuard;

/// The gate of a worker. What a language server does belongs to no job, so nobody can be asked.
pub struct Fence {
    pub way: Way,
    pub watch: Watch,
    pub modes: ModeGuard,
    pub screen: Screen,
}

impl Fence {
    /// Blocks until the worker is behind it. It then stands for as long as the worker lives.
    pub fn raise(self, channel: &UnixStream) -> Result<()> {
        Gate::serve(self.way, channel, self)?;
        Ok(())
    }
}

impl Judge for Fence {
    fn judge(&mut self, call: &FileCall) -> Verdict {
        let is_refused = self.modes.forbids(call) || self.watch.judge(call).is_some();
        if is_refused { Verdict::Refuse(libc::EACCES) } else { Verdict::Allow }
    }

    fn judge_socket(&mut self, socket: &Socket, call: &SocketCall) -> Verdict {
        self.screen.judge(socket, call)
    }
}
