//! The runner: runs one command at a time for the daemon, and outlives all that it starts.
//!
//! Nothing in its loop waits for the daemon, or for the command, to read.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use nix::poll::PollFlags;

use super::channel::{Channel, write_some};
use super::protocol::{CommandRequest, Exit, FromRunner, ToRunner};
use super::relay::Relay;
use super::start::{Started, start};
use super::tail::Output;
use crate::linux::{self, Meter, Reaper, Terminal};

/// The time between TERM and KILL.
const STOP_GRACE: Duration = Duration::from_secs(1);
/// Lets a child forked at the last moment reach its exec, or its end, before it is named as left
/// behind.
const SETTLE: Duration = Duration::from_millis(20);
const BACKGROUND_COUNT: usize = 16;
const BACKGROUND_CHARACTERS: usize = 200;
/// What a shell gives for a program that it cannot run.
const CANNOT_RUN: i32 = 127;

struct Runner {
    daemon: Channel,
    reaper: Reaper,
    /// The daemon sends the bounds before the first command.
    meter: Option<Meter>,
    /// Why the present command is being killed.
    overrun: Option<String>,
}

/// How far the command's own program has got.
enum Phase {
    Running,
    Settling { status: ExitStatus, until: Instant },
    Reported(Exit),
}

struct Input {
    sink: Option<File>,
    pending: Vec<u8>,
    is_closing: bool,
}

/// Returns when the daemon hangs up, or a signal asks for the end, and nothing is left running.
pub fn serve(
    socket: UnixStream,
    variables: &BTreeMap<String, String>,
    mut terminal: Option<Terminal>,
) -> Result<()> {
    let reaper = Reaper::new(c"nc-runner", STOP_GRACE)?;
    let mut runner = Runner { daemon: Channel::new(socket)?, reaper, meter: None, overrun: None };
    while let Some(request) = runner.next_request()? {
        // Sent at once, since the command may kill its runner.
        runner.daemon.queue(&FromRunner::Started, &[])?;
        runner.daemon.flush();
        match start(&request, variables, terminal.take()) {
            Ok(started) => runner.attend(started, request)?,
            Err(error) => {
                let message = format!("cannot run {}: {error:#}\n", request.invocation.program);
                let exit = Exit { code: Some(CANNOT_RUN), ..Exit::default() };
                let output = FromRunner::Output { retracted: 0, skipped: 0 };
                runner.daemon.queue(&output, message.as_bytes())?;
                runner.daemon.queue(&FromRunner::Gone(exit), &[])?;
            }
        }
    }
    Ok(())
}

impl Runner {
    fn next_request(&mut self) -> Result<Option<CommandRequest>> {
        loop {
            self.daemon.flush();
            if !self.daemon.is_open || self.reaper.is_dismissed() {
                return Ok(None);
            }
            // Input or a stop may have been on its way when the last command ended.
            while let Some(frame) = self.daemon.next_frame()? {
                match frame.message()? {
                    ToRunner::Run(request) => return Ok(Some(request)),
                    ToRunner::Bound { bounds, controllers } => {
                        self.meter = Some(Meter::new(bounds, controllers));
                        self.daemon.queue(&FromRunner::Bound { pid: std::process::id() }, &[])?;
                    }
                    _ => {}
                }
            }
            let watched = [Some((self.reaper.as_fd(), PollFlags::POLLIN)), self.daemon.watch()];
            let [_, daemon] = linux::wait_for(watched, None);
            self.reaper.take_signals();
            self.daemon.receive(daemon);
        }
    }

    /// Returns once nothing of the command is left.
    fn attend(&mut self, started: Started, request: CommandRequest) -> Result<()> {
        let mut relay = Relay::new(started.output, request);
        let mut input = Input { sink: started.input, pending: Vec::new(), is_closing: false };
        let mut phase = Phase::Running;
        self.reaper.rearm();
        if let Some(meter) = &mut self.meter {
            meter.restart();
        }
        loop {
            self.obey(&mut input)?;
            self.keep_bounds();
            self.reaper.advance(started.pid);
            if self.reaper.childless {
                return self.report_end(phase, &mut relay);
            }
            phase = self.advance(phase, &mut relay)?;
            self.daemon.flush();
            if self.daemon.unsent.is_empty() && relay.due().is_some_and(|due| due <= Instant::now())
            {
                self.send_output(&mut relay)?;
                self.daemon.flush();
            }
            if !self.daemon.is_open {
                self.reaper.stop();
            }

            let typing = input.sink.as_ref().filter(|_| !input.pending.is_empty());
            let watched = [
                Some((self.reaper.as_fd(), PollFlags::POLLIN)),
                self.daemon.watch(),
                relay.source().map(|source| (source, PollFlags::POLLIN)),
                typing.map(|sink| (sink.as_fd(), PollFlags::POLLOUT)),
            ];
            let deadline = self.deadline(&phase, &relay);
            let [_, daemon, written, room] = linux::wait_for(watched, deadline);
            self.daemon.receive(daemon);
            if !written.is_empty() {
                relay.read();
            }
            if !room.is_empty() {
                input.forward(room);
                self.confirm_input(&input)?;
            }
        }
    }

    fn keep_bounds(&mut self) {
        if self.overrun.is_none()
            && let Some(reason) = self.meter.as_mut().and_then(Meter::check)
        {
            self.overrun = Some(reason);
            self.reaper.kill();
        }
    }

    fn obey(&mut self, input: &mut Input) -> Result<()> {
        while let Some(frame) = self.daemon.next_frame()? {
            match frame.message()? {
                ToRunner::Stop => self.reaper.stop(),
                ToRunner::Type => {
                    if input.sink.is_some() {
                        input.pending.extend_from_slice(&frame.contents);
                    }
                    self.confirm_input(input)?;
                }
                ToRunner::CloseInput => input.is_closing = true,
                ToRunner::Run(_) | ToRunner::Bound { .. } => {
                    bail!("a command came while another ran")
                }
            }
        }
        if input.is_closing && input.pending.is_empty() {
            input.sink = None;
        }
        Ok(())
    }

    fn confirm_input(&mut self, input: &Input) -> Result<()> {
        if input.pending.is_empty() {
            self.daemon.queue(&FromRunner::Typed, &[])?;
        }
        Ok(())
    }

    /// A command that is being stopped is reported only once all of it is gone.
    fn advance(&mut self, phase: Phase, relay: &mut Relay) -> Result<Phase> {
        let now = Instant::now();
        Ok(match (phase, self.reaper.status) {
            (Phase::Running, Some(status)) => Phase::Settling { status, until: now + SETTLE },
            (Phase::Settling { status, until }, _)
                if until <= now && !self.reaper.is_stopping() =>
            {
                relay.drain();
                self.send_output(relay)?;
                let lines = linux::command_lines(BACKGROUND_CHARACTERS).take(BACKGROUND_COUNT);
                let exit = Exit { background: lines.collect(), ..describe(status, relay) };
                self.daemon.queue(&FromRunner::Exited(exit.clone()), &[])?;
                Phase::Reported(exit)
            }
            (phase, _) => phase,
        })
    }

    fn deadline(&self, phase: &Phase, relay: &Relay) -> Option<Instant> {
        let settled = match phase {
            Phase::Settling { until, .. } if !self.reaper.is_stopping() => Some(*until),
            _ => None,
        };
        let batch = relay.due().filter(|_| self.daemon.unsent.is_empty());
        let measuring = self.meter.as_ref().filter(|_| self.overrun.is_none()).map(Meter::due);
        [self.reaper.deadline(), settled, batch, measuring].into_iter().flatten().min()
    }

    fn report_end(&mut self, phase: Phase, relay: &mut Relay) -> Result<()> {
        relay.drain();
        self.send_output(relay)?;
        let exit = match phase {
            Phase::Reported(exit) => Exit { background: Vec::new(), ..exit },
            _ => describe(self.reaper.status.unwrap_or_default(), relay),
        };
        let enforced = self.meter.as_mut().and_then(Meter::enforced);
        let overrun = self.overrun.take().or(enforced);
        self.daemon.queue(&FromRunner::Gone(Exit { overrun, ..exit }), &[])
    }

    fn send_output(&mut self, relay: &mut Relay) -> Result<()> {
        let Output { retracted, skipped, bytes } = relay.take();
        if bytes.is_empty() && skipped == 0 && retracted == 0 {
            return Ok(());
        }
        self.daemon.queue(&FromRunner::Output { retracted, skipped }, &bytes)
    }
}

fn describe(status: ExitStatus, relay: &mut Relay) -> Exit {
    Exit {
        code: status.code(),
        signal: status.signal().map(linux::signal_name),
        background: Vec::new(),
        saved: relay.finish_saving(),
        overrun: None,
        collapsed_lines: relay.collapsed_lines(),
    }
}

impl Input {
    /// What a command that has closed its input was sent is dropped.
    fn forward(&mut self, events: PollFlags) {
        let Some(sink) = &self.sink else { return };
        if events.contains(PollFlags::POLLHUP) || !write_some(sink, &mut self.pending) {
            self.sink = None;
            self.pending.clear();
        }
    }
}
