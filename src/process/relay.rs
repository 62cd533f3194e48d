//! A runner's reading of one command's output, which never waits for the daemon.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use super::plain_text::PlainText;
use super::protocol::{CommandRequest, Saved, Streams};
use super::saved_output::SavedOutput;
use super::screen::Revision;
use super::tail::{Output, TAIL_BYTES, Tail};
use crate::linux;

const CHUNK_BYTES: usize = 64 << 10;
/// The most that a pipe holds, and so the most that a program can have left unread when it exits.
const PIPE_BYTES: usize = 1 << 20;
/// Once more than a tail has been written, the daemon gets the newest tail this often.
const INTERVAL: Duration = Duration::from_millis(50);
/// A lasting flood rests after each pipeful, which leaves the CPU to other threads.
const REST: Duration = Duration::from_millis(10);
const REST_AFTER_BYTES: usize = 256 << 20;

pub struct Relay {
    /// `None` once it has ended.
    source: Option<File>,
    chunk: Vec<u8>,
    total: usize,
    plain_text: PlainText,
    saved: Option<SavedOutput>,
    unsent: Tail,
    last_sent: Instant,
}

impl Relay {
    pub fn new(source: File, request: CommandRequest) -> Self {
        Self {
            source: Some(source),
            chunk: vec![0; CHUNK_BYTES],
            total: 0,
            plain_text: PlainText::new(request.streams == Streams::Terminal),
            saved: request.save_to.map(SavedOutput::new),
            unsent: Tail::default(),
            last_sent: Instant::now(),
        }
    }

    pub fn source(&self) -> Option<BorrowedFd<'_>> {
        self.source.as_ref().map(File::as_fd)
    }

    /// Reads once. Call it when the source is readable.
    pub fn read(&mut self) {
        let pipefuls = self.total / PIPE_BYTES;
        self.read_chunk();
        if self.total / PIPE_BYTES == pipefuls {
            return;
        }
        if let Some(source) = self.source().filter(|_| pipefuls == 0) {
            linux::widen_pipe(source, PIPE_BYTES);
        }
        if self.total >= REST_AFTER_BYTES {
            std::thread::sleep(REST);
        }
    }

    /// Reads all that is written so far. Bounded, because a background child may go on writing.
    pub fn drain(&mut self) {
        let limit = self.total + PIPE_BYTES;
        while self.total < limit && self.read_chunk() > 0 {}
    }

    /// When to send what has been read, if there is anything.
    pub fn due(&self) -> Option<Instant> {
        let pause = if self.total > TAIL_BYTES { INTERVAL } else { Duration::ZERO };
        self.unsent.has_news().then(|| self.last_sent + pause)
    }

    pub fn take(&mut self) -> Output {
        self.last_sent = Instant::now();
        self.unsent.take(TAIL_BYTES)
    }

    pub fn collapsed_lines(&self) -> u64 {
        self.plain_text.guesses()
    }

    /// What background children write from now on is not saved.
    pub fn finish_saving(&mut self) -> Option<Saved> {
        self.saved.take()?.outcome()
    }

    /// Returns how much there was.
    fn read_chunk(&mut self) -> usize {
        let Some(source) = &mut self.source else { return 0 };
        let length = match source.read(&mut self.chunk) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return 0,
            // A terminal reports its end as an error.
            outcome => outcome.unwrap_or(0),
        };
        if length == 0 {
            self.source = None;
        }
        self.total += length;
        let Revision { retracted, bytes } = self.plain_text.strip(&self.chunk[..length]);
        if let Some(saved) = &mut self.saved {
            saved.revise(retracted, bytes);
        }
        self.unsent.retract(retracted);
        self.unsent.push(0, bytes);
        length
    }
}
