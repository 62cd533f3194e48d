//! The supervisor: runs one command for the worker, and reports its output and its end as frames.
//!
//! `__command [--tty] [--input] [--spill PATH] -- PROGRAM ARGUMENTS...`
//!
//! A frame on standard output is one byte of kind, a big-endian `u32` length and the payload. Kind 1 is output, kind 2
//! a gap (`{"bytes"}`) and kind 3 the exit (`{"code", "signal", "background", "spill"}`). The exit frame follows all
//! that the program wrote, and waits for none of its children. Their output follows it, until none of them is left.
//! SIGTERM, or the close of standard output, ends them all.

mod coalescer;
mod plain_text;
mod relay;
mod spill;
mod start;

use std::{ffi::OsString, path::PathBuf, time::Duration};

use anyhow::{Context, Result, bail};

use super::linux::{self, Reaper};

/// The time between TERM and KILL.
const STOP_GRACE: Duration = Duration::from_secs(1);
const USAGE: &str = "usage: __command [--tty] [--input] [--spill PATH] -- PROGRAM ARGUMENTS...";

#[derive(Default)]
struct Request {
    tty: bool,
    input: bool,
    spill: Option<PathBuf>,
    program: OsString,
    arguments: Vec<OsString>,
}

pub fn supervise(mut words: impl Iterator<Item = OsString>) -> Result<()> {
    // The worker's channel must not reach a command.
    linux::close_inherited();
    let reaper = Reaper::new(c"nc-command", STOP_GRACE)?;
    let mut request = Request::default();
    loop {
        match words.next().context(USAGE)?.to_str() {
            Some("--tty") => request.tty = true,
            Some("--input") => request.input = true,
            Some("--spill") => request.spill = Some(words.next().context(USAGE)?.into()),
            Some("--") => break,
            _ => bail!(USAGE),
        }
    }
    request.program = words.next().context(USAGE)?;
    request.arguments = words.collect();
    match start::start(&request) {
        Ok(running) => relay::relay(request, running, reaper),
        Err(error) => relay::report_failure(&format!("cannot run {}: {error:#}\n", request.program.display())),
    }
}
