//! A runner's end of its channel to the daemon, which never blocks.

use std::io::Read;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use anyhow::Result;
use bytes::BytesMut;
use nix::errno::Errno;
use nix::poll::PollFlags;
use tokio_util::codec::Decoder;

use super::protocol::FromRunner;
use crate::frames::{self, Frame, FrameDecoder};
use crate::linux;

const READ_BYTES: usize = 16 << 10;

pub struct Channel {
    socket: UnixStream,
    pub is_open: bool,
    decoder: FrameDecoder,
    received: BytesMut,
    /// Output is added only while this is empty, and once more before an exit.
    pub unsent: Vec<u8>,
}

impl Channel {
    pub fn new(socket: UnixStream) -> Result<Self> {
        socket.set_nonblocking(true)?;
        Ok(Self {
            socket,
            is_open: true,
            decoder: FrameDecoder::default(),
            received: BytesMut::new(),
            unsent: Vec::new(),
        })
    }

    pub fn watch(&self) -> Option<linux::Interest<'_>> {
        let room = if self.unsent.is_empty() { PollFlags::empty() } else { PollFlags::POLLOUT };
        self.is_open.then(|| (self.socket.as_fd(), PollFlags::POLLIN | room))
    }

    pub fn receive(&mut self, events: PollFlags) {
        if events.difference(PollFlags::POLLOUT).is_empty() {
            return;
        }
        let mut chunk = [0; READ_BYTES];
        let length = self.socket.read(&mut chunk).unwrap_or(0);
        self.received.extend_from_slice(&chunk[..length]);
        self.is_open = length > 0;
    }

    pub fn next_frame(&mut self) -> Result<Option<Frame>> {
        self.decoder.decode(&mut self.received)
    }

    pub fn queue(&mut self, message: &FromRunner, contents: &[u8]) -> Result<()> {
        self.unsent.extend(frames::encode(message, contents)?);
        Ok(())
    }

    pub fn flush(&mut self) {
        if !write_some(&self.socket, &mut self.unsent) {
            self.is_open = false;
            self.unsent.clear();
        }
    }
}

/// Writes what fits of `bytes`, and removes that. False when the reader is gone.
pub fn write_some(sink: impl AsFd, bytes: &mut Vec<u8>) -> bool {
    if bytes.is_empty() {
        return true;
    }
    match nix::unistd::write(sink, bytes) {
        Ok(length) => {
            bytes.drain(..length);
            true
        }
        Err(error) => error == Errno::EAGAIN,
    }
}
