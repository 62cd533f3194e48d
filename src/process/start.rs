//! Starts a program in a session of its own, on pipes or a terminal.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::unistd::Pid;

use super::protocol::{CommandRequest, Invocation, Streams};
use crate::linux::{self, Terminal};

/// Neither file blocks.
pub struct Started {
    pub pid: Pid,
    pub output: File,
    pub input: Option<File>,
}

pub fn start(
    request: &CommandRequest,
    variables: &BTreeMap<String, String>,
    terminal: Option<Terminal>,
) -> Result<Started> {
    let on_terminal = request.streams == Streams::Terminal;
    let (output, far_output): (OwnedFd, OwnedFd) = if on_terminal {
        let terminal = terminal.context("cannot open a terminal")?;
        (terminal.master, terminal.slave)
    } else {
        let (reader, writer) = io::pipe()?;
        (reader.into(), writer.into())
    };
    let (input, far_input): (Option<OwnedFd>, Stdio) = match request.streams {
        Streams::OutputOnly => (None, Stdio::null()),
        Streams::Terminal => (Some(output.try_clone()?), far_output.try_clone()?.into()),
        Streams::Pipes => {
            let (reader, writer) = io::pipe()?;
            (Some(writer.into()), reader.into())
        }
    };
    for end in input.iter().chain([&output]) {
        set_nonblocking(end)?;
    }

    let Invocation { program, arguments, directory, variables: own } = &request.invocation;
    let mut command = Command::new(program);
    command.args(arguments).current_dir(directory).env_clear().envs(variables).envs(own);
    command.stdin(far_input).stdout(far_output.try_clone()?).stderr(far_output);
    let prepare = move || {
        linux::start_session()?;
        if on_terminal {
            linux::take_terminal()?;
        }
        Ok(())
    };
    // SAFETY: Only system calls run between fork and exec.
    unsafe { command.pre_exec(prepare) };
    let pid = Pid::from_raw(command.spawn()?.id().cast_signed());
    Ok(Started { pid, output: output.into(), input: input.map(File::from) })
}

fn set_nonblocking(file: impl AsFd) -> nix::Result<()> {
    fcntl(file, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    Ok(())
}
