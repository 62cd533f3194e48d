//! The supervisor's loop. Nothing in it waits for the worker or for the command to read.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};
use nix::unistd;
use serde_json::json;

use super::Request;
use super::coalescer::Coalescer;
use super::plain_text::PlainText;
use super::spill::Spill;
use super::start::{Running, set_nonblocking};
use crate::linux::{self, Reaper};

const CHUNK: usize = 64 << 10;
/// The most that a pipe holds, and so the most that a program can have left unread when it exits.
const PIPE_BYTES: usize = 1 << 20;
/// A lasting flood rests after each pipeful, which leaves the CPU to other threads.
const REST: Duration = Duration::from_millis(10);
const REST_AFTER: usize = 256 << 20;
/// Lets a child forked at the last moment reach its exec, or its end, before it is named as left behind.
const SETTLE: Duration = Duration::from_millis(20);
const BACKGROUND_COUNT: usize = 16;
const BACKGROUND_LENGTH: usize = 200;
const END_OF_TRANSMISSION: u8 = 4;

#[derive(Clone, Copy)]
enum Kind {
    Output = 1,
    Gap = 2,
    Exit = 3,
}

enum Phase {
    Running,
    Settling { status: ExitStatus, until: Instant },
    Reported,
}

struct Output {
    source: File,
    open: bool,
    chunk: Vec<u8>,
    total: usize,
    plain_text: Option<PlainText>,
    spill: Option<Spill>,
    coalescer: Coalescer,
    /// Frames that the worker has not taken yet. Refilled only when empty, and once more for the exit.
    outbox: Vec<u8>,
}

struct Input {
    sink: Option<File>,
    tty: bool,
    pending: Vec<u8>,
    ended: bool,
}

pub fn report_failure(message: &str) -> Result<()> {
    let mut frames = Vec::new();
    put_frame(&mut frames, Kind::Output, message.as_bytes());
    put_exit(&mut frames, ExitStatus::from_raw(127 << 8), &[], None, false);
    let mut worker = io::stdout();
    Ok(worker.write_all(&frames).and_then(|()| worker.flush())?)
}

/// Returns whether the worker was told that another request may follow.
pub fn relay(request: Request, running: Running, reaper: &mut Reaper) -> Result<bool> {
    let (stdin, stdout) = (io::stdin(), io::stdout());
    set_nonblocking(&stdout)?;
    let mut input =
        Input { sink: running.input, tty: request.tty, pending: Vec::new(), ended: false };
    let mut output = Output {
        source: running.output,
        open: true,
        chunk: vec![0; CHUNK],
        total: 0,
        plain_text: request.tty.then(PlainText::default),
        spill: request.spill.map(Spill::new),
        coalescer: Coalescer::default(),
        outbox: Vec::new(),
    };
    let mut phase = Phase::Running;
    let (mut worker_listens, mut idle) = (true, false);
    loop {
        reaper.advance(running.pid);
        if let (Phase::Running, Some(status)) = (&phase, reaper.status) {
            phase = Phase::Settling { status, until: Instant::now() + SETTLE };
        }
        // A stopped command is reported once all of it is gone.
        let stopping = reaper.deadline().is_some();
        if let Phase::Settling { status, until } = phase
            && (reaper.childless || (!stopping && until <= Instant::now()))
        {
            idle = reaper.childless && !reaper.was_stopped() && !request.input;
            output.report_exit(status, reaper.childless, idle);
            phase = Phase::Reported;
        }
        if reaper.childless && output.open {
            output.drain();
            output.open = false;
        }
        if output.outbox.is_empty() {
            output.pack(reaper.childless);
        }
        worker_listens = worker_listens && send(&stdout, &mut output.outbox);
        if !worker_listens {
            output.outbox.clear();
            reaper.stop();
        }
        if reaper.childless && output.outbox.is_empty() && output.coalescer.due().is_none() {
            return Ok(idle && !reaper.was_stopped());
        }

        let sending = !output.outbox.is_empty();
        let typing = input.sink.as_ref().filter(|_| !input.pending.is_empty());
        let wants_input = input.sink.is_some() && input.pending.is_empty() && !input.ended;
        let watched = [
            Some((reaper.as_fd(), PollFlags::POLLIN)),
            // A hang-up is reported even when no event is asked for.
            worker_listens.then(|| {
                (stdout.as_fd(), if sending { PollFlags::POLLOUT } else { PollFlags::empty() })
            }),
            output.open.then(|| (output.source.as_fd(), PollFlags::POLLIN)),
            wants_input.then(|| (stdin.as_fd(), PollFlags::POLLIN)),
            typing.map(|sink| (sink.as_fd(), PollFlags::POLLOUT)),
        ];
        let settled = if let Phase::Settling { until, .. } = phase {
            (!stopping).then_some(until)
        } else {
            None
        };
        let batch = output.coalescer.due().filter(|_| !sending);
        let [_, worker, written, typed, room] = wait(watched, [reaper.deadline(), settled, batch]);
        worker_listens &= !worker.intersects(PollFlags::POLLHUP | PollFlags::POLLERR);
        if !written.is_empty() {
            output.read_paced();
        }
        if !typed.is_empty() {
            input.receive(&stdin);
        }
        if !room.is_empty() {
            input.forward(room);
        }
    }
}

pub fn wait<const N: usize>(
    watched: [Option<(std::os::fd::BorrowedFd, PollFlags)>; N],
    deadlines: [Option<Instant>; 3],
) -> [PollFlags; N] {
    let mut polled: Vec<_> =
        watched.iter().flatten().map(|&(file, events)| PollFd::new(file, events)).collect();
    let _ = poll(&mut polled, Reaper::timeout(deadlines.into_iter().flatten().min()));
    let mut events = polled.iter().map(PollFd::revents);
    watched.map(|slot| slot.and_then(|_| events.next()?).unwrap_or(PollFlags::empty()))
}

/// Writes what fits of `bytes` and removes it. False when the reader is gone.
fn send(sink: impl AsFd, bytes: &mut Vec<u8>) -> bool {
    bytes.is_empty()
        || match unistd::write(sink, bytes) {
            Ok(length) => {
                bytes.drain(..length);
                true
            }
            Err(error) => matches!(error, Errno::EAGAIN | Errno::EINTR),
        }
}

impl Output {
    /// Returns how much there was.
    fn read(&mut self) -> usize {
        let length = match self.source.read(&mut self.chunk) {
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
            {
                return 0;
            }
            // A terminal reports its end as an error.
            outcome => outcome.unwrap_or(0),
        };
        self.open = length > 0;
        self.total += length;
        let stripped =
            self.plain_text.as_mut().map(|plain_text| plain_text.strip(&self.chunk[..length]));
        let bytes = stripped.as_deref().unwrap_or(&self.chunk[..length]);
        if let Some(spill) = &mut self.spill {
            spill.save(bytes);
        }
        self.coalescer.push(bytes);
        length
    }

    fn read_paced(&mut self) {
        let pipefuls = self.total / PIPE_BYTES;
        self.read();
        if self.total / PIPE_BYTES > pipefuls {
            if pipefuls == 0 {
                linux::widen_pipe(&self.source, PIPE_BYTES);
            }
            if self.total >= REST_AFTER {
                std::thread::sleep(REST);
            }
        }
    }

    /// Reads all that is written so far. Bounded, because a background child may go on writing.
    fn drain(&mut self) {
        let limit = self.total + PIPE_BYTES;
        while self.open && self.total < limit && self.read() > 0 {}
    }

    fn pack(&mut self, at_once: bool) {
        while let Some(batch) = self.coalescer.take(Instant::now(), at_once) {
            if batch.skipped > 0 {
                put_frame(
                    &mut self.outbox,
                    Kind::Gap,
                    json!({ "bytes": batch.skipped }).to_string().as_bytes(),
                );
            }
            put_frame(&mut self.outbox, Kind::Output, &batch.bytes);
        }
    }

    fn report_exit(&mut self, status: ExitStatus, childless: bool, idle: bool) {
        self.drain();
        self.pack(true);
        let left = (!childless)
            .then(|| linux::command_lines(BACKGROUND_LENGTH).take(BACKGROUND_COUNT).collect());
        let background: Vec<_> = left.unwrap_or_default();
        put_exit(
            &mut self.outbox,
            status,
            &background,
            self.spill.take().and_then(Spill::outcome),
            idle,
        );
    }
}

impl Input {
    fn receive(&mut self, stdin: impl AsFd) {
        self.pending.resize(CHUNK, 0);
        let outcome = unistd::read(stdin, &mut self.pending);
        self.pending.truncate(outcome.unwrap_or(0));
        self.ended = !matches!(outcome, Ok(1..) | Err(Errno::EAGAIN | Errno::EINTR));
        match (self.ended, self.tty) {
            (true, true) => self.pending.push(END_OF_TRANSMISSION),
            (true, false) => self.sink = None,
            (false, _) => {}
        }
    }

    fn forward(&mut self, events: PollFlags) {
        self.sink
            .take_if(|sink| events.contains(PollFlags::POLLHUP) || !send(sink, &mut self.pending));
    }
}

fn put_exit(
    frames: &mut Vec<u8>,
    status: ExitStatus,
    background: &[String],
    spill: Option<String>,
    idle: bool,
) {
    let signal = status.signal().map(linux::signal_name);
    let report = json!({ "code": status.code(), "signal": signal, "background": background, "spill": spill, "idle": idle });
    put_frame(frames, Kind::Exit, report.to_string().as_bytes());
}

fn put_frame(frames: &mut Vec<u8>, kind: Kind, payload: &[u8]) {
    frames.push(kind as u8);
    frames.extend_from_slice(&(payload.len() as u32).to_be_bytes());
    frames.extend_from_slice(payload);
}
