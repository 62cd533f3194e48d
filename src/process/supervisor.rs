//! The supervisor: the first process in a thread's sandbox, which forks a runner on request.

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::Result;
use nix::poll::PollFlags;
use nix::unistd::{ForkResult, Pid, fork};

use super::protocol::RunnerKind;
use super::runner;
use crate::linux::{self, Confined, Reaper};

/// Returns in the supervisor when the daemon hangs up, and in each runner when its work is over.
pub fn supervise(confined: Confined) -> Result<()> {
    let Confined { channel, variables, screening, mut terminals } = confined;
    // Commands share this sandbox, and must not steer a runner or read its channel.
    linux::forbid_inspection()?;
    let mut reaper = Reaper::new(c"nc-supervisor", Duration::ZERO)?;
    let mut runners: Vec<Pid> = Vec::new();
    loop {
        let watched = [reaper.as_fd(), channel.as_fd()].map(|end| Some((end, PollFlags::POLLIN)));
        let [signals, requests] = linux::wait_for(watched, None);
        if !signals.is_empty() {
            reaper.take_signals();
            if reaper.is_dismissed() {
                return Ok(());
            }
            // What a killed runner leaves behind has nobody to watch it, so it must not run on.
            reaper.kill_all_but(&mut runners);
        }
        if requests.is_empty() {
            continue;
        }
        let Some((kind, socket)) = linux::receive_descriptor(&channel)? else { return Ok(()) };
        let kind = RunnerKind::from(kind);
        let terminal = if kind.has_terminal { terminals.take() } else { None };
        // SAFETY: This process has one OS thread.
        match unsafe { fork() } {
            Ok(ForkResult::Parent { child }) => runners.push(child),
            Ok(ForkResult::Child) => {
                drop((channel, reaper, terminals));
                let socket = UnixStream::from(socket);
                if let Some(way) = kind.gate {
                    linux::gate::enter(way, screening, &socket)?;
                }
                return runner::serve(socket, &variables, terminal);
            }
            // The daemon sees the socket close, and the other commands go on.
            Err(error) => eprintln!("cannot start a runner: {error}"),
        }
    }
}
