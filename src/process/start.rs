//! Starts the program in a session of its own, on a pipe or a terminal.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, FdFlag, OFlag, fcntl};
use nix::pty::{Winsize, openpty};
use nix::unistd::Pid;

use super::Request;
use crate::linux;

const TERMINAL_SIZE: Winsize = Winsize { ws_col: 120, ws_row: 40, ws_xpixel: 0, ws_ypixel: 0 };

/// Neither file blocks.
pub struct Running {
    pub pid: Pid,
    pub output: File,
    pub input: Option<File>,
}

/// `is_separate` says whether this process is already in a Landlock domain of its own. Domains nest only 16 deep.
pub fn start(request: &Request, is_separate: &mut bool) -> Result<Running> {
    let (output, far_end): (OwnedFd, OwnedFd) = if request.tty {
        let terminal = openpty(&TERMINAL_SIZE, None).context("cannot open a terminal")?;
        for end in [&terminal.master, &terminal.slave] {
            fcntl(end, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
        }
        (terminal.master, terminal.slave)
    } else {
        io::pipe().map(|(reader, writer)| (reader.into(), writer.into()))?
    };
    if !std::mem::replace(is_separate, true) {
        linux::separate_from_worker(request.tty.then_some(&far_end))
            .context("cannot apply Landlock")?;
    }
    let (stdin, input): (Stdio, Option<OwnedFd>) = match (request.input, request.tty) {
        (false, _) => (Stdio::null(), None),
        (true, true) => (far_end.try_clone()?.into(), Some(output.try_clone()?)),
        (true, false) => io::pipe().map(|(reader, writer)| (reader.into(), Some(writer.into())))?,
    };
    input.iter().chain([&output]).try_for_each(set_nonblocking)?;

    let mut command = Command::new(&request.program);
    command.args(&request.arguments).stdin(stdin).stdout(far_end.try_clone()?).stderr(far_end);
    command.current_dir(&request.directory).env_clear().envs(&request.variables);
    command.env_remove(linux::SUPERVISOR_VARIABLE).env_remove(linux::KEPT_PATHS_VARIABLE);
    let tty = request.tty;
    // SAFETY: Only system calls run between fork and exec.
    unsafe {
        command.pre_exec(move || {
            linux::start_session()?;
            if tty {
                Errno::result(libc::ioctl(libc::STDOUT_FILENO, libc::TIOCSCTTY as _, 0))?;
            }
            Ok(())
        })
    };
    let pid = Pid::from_raw(command.spawn()?.id().cast_signed());
    Ok(Running { pid, output: output.into(), input: input.map(File::from) })
}

pub fn set_nonblocking(file: impl AsFd) -> nix::Result<()> {
    fcntl(file, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).map(drop)
}
