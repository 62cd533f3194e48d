//! The supervisor: runs commands for the worker, one at a time, and reports their output and their end as frames.
//!
//! A request on standard input is a big-endian `u32` length and JSON. If it asks for input, that is all that follows.
//!
//! A frame on standard output is one byte of kind, a big-endian `u32` length and the payload. Kind 1 is output, kind 2
//! a gap (`{"bytes"}`) and kind 3 the exit (`{"code", "signal", "background", "spill", "idle"}`). The exit frame follows
//! all that the program wrote, and waits for none of its children. Their output follows it, until none of them is left.
//! SIGTERM, or the close of standard output, ends them all.
//!
//! Starting a supervisor costs more than most commands do. So after one that took no input and left nothing behind, it
//! says `idle` and takes another request. Otherwise it exits when the last child has.

mod coalescer;
mod plain_text;
mod relay;
mod spill;
mod start;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use nix::poll::PollFlags;
use serde::Deserialize;

use crate::linux::{self, Reaper};

/// The time between TERM and KILL.
const STOP_GRACE: Duration = Duration::from_secs(1);

#[derive(Deserialize)]
struct Request {
    program: String,
    arguments: Vec<String>,
    directory: PathBuf,
    variables: BTreeMap<String, String>,
    #[serde(default)]
    tty: bool,
    #[serde(default)]
    input: bool,
    spill: Option<PathBuf>,
}

pub fn supervise() -> Result<()> {
    // The worker's channel must not reach a command.
    linux::close_inherited();
    let mut reaper = Reaper::new(c"nc-command", STOP_GRACE)?;
    // Unbuffered, so that no typed input is taken with a request.
    let mut requests = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut is_separate = false;
    while let Some(request) = next_request(&mut requests, &mut reaper)? {
        let running = match start::start(&request, &mut is_separate) {
            Ok(running) => running,
            Err(error) => {
                return relay::report_failure(&format!(
                    "cannot run {}: {error:#}\n",
                    request.program
                ));
            }
        };
        reaper.rearm();
        if !relay::relay(request, running, &mut reaper)? {
            break;
        }
    }
    Ok(())
}

/// `None` when the worker has gone, or has asked for a stop.
fn next_request(requests: &mut File, reaper: &mut Reaper) -> Result<Option<Request>> {
    loop {
        let watched =
            [reaper.as_fd(), requests.as_fd()].map(|source| Some((source, PollFlags::POLLIN)));
        let [_, requested] = relay::wait(watched, [None; 3]);
        if !requested.is_empty() {
            break;
        }
        if reaper.take_signals() {
            return Ok(None);
        }
    }
    let mut length = [0; 4];
    match requests.read_exact(&mut length) {
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(None),
        outcome => outcome?,
    }
    let mut json = Vec::new();
    requests.take(u32::from_be_bytes(length).into()).read_to_end(&mut json)?;
    Ok(Some(serde_json::from_slice(&json)?))
}
