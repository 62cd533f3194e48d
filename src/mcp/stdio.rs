//! MCP on standard input and output. `rmcp`'s own transport answers neither broken JSON nor most oversized requests,
//! which leaves the client waiting.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileTypeExt;
use std::pin::Pin;
use std::sync::Arc;

use anyhow::Result;
use bytes::{Buf, BytesMut};
use futures_util::StreamExt;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use rmcp::model::{ClientJsonRpcMessage, ErrorCode, JsonRpcMessage, ServerJsonRpcMessage};
use rmcp::service::ServerInitializeError;
use rmcp::transport::Transport;
use rmcp::{RoleServer, ServiceExt};
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::sync::Mutex;
use tokio_util::codec::{Decoder, FramedRead};

use super::batch::{self, Batches};
use super::{Toolbox, protocol_error, too_large};

/// Clients put the id near one end of a request, so both ends of an oversized one are kept.
const END_BYTES: usize = 256;

/// Returns when the client closes standard input.
pub async fn serve_stdio(toolbox: Toolbox) -> Result<()> {
    let input: Pin<Box<dyn AsyncRead + Send>> = match pollable(io::stdin().as_fd())? {
        Some(file) => Box::pin(pipe::Receiver::from_file_unchecked(file)?),
        None => Box::pin(tokio::io::stdin()),
    };
    let output: Output = match pollable(io::stdout().as_fd())? {
        Some(file) => Box::pin(pipe::Sender::from_file_unchecked(file)?),
        None => Box::pin(tokio::io::stdout()),
    };
    let lines = Lines {
        limit: toolbox.engine.services.settings.limits.request_bytes,
        searched: 0,
        discarded_start: None,
    };
    let (input, output) = (FramedRead::new(input, lines), Arc::new(Mutex::new(output)));
    let transport = Stdio { input, output, unread: VecDeque::new(), batches: Batches::default() };
    match toolbox.serve(transport).await {
        Ok(service) => Ok(service.waiting().await.map(drop)?),
        Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

/// A pipe or socket can be polled, which spares each message two hops between OS threads. A terminal or file cannot.
fn pollable(stream: BorrowedFd) -> Result<Option<File>> {
    let file = File::from(stream.try_clone_to_owned()?);
    let kind = file.metadata()?.file_type();
    if !kind.is_fifo() && !kind.is_socket() {
        return Ok(None);
    }
    fcntl(
        &file,
        FcntlArg::F_SETFL(
            OFlag::from_bits_retain(fcntl(&file, FcntlArg::F_GETFL)?) | OFlag::O_NONBLOCK,
        ),
    )?;
    Ok(Some(file))
}

type Output = Pin<Box<dyn AsyncWrite + Send>>;

struct Stdio {
    input: FramedRead<Pin<Box<dyn AsyncRead + Send>>, Lines>,
    output: Arc<Mutex<Output>>,
    /// The messages of the last line that `rmcp` has not taken yet.
    unread: VecDeque<ClientJsonRpcMessage>,
    batches: Batches,
}

impl Stdio {
    /// Queues the line's messages, and returns any answer that is due at once.
    fn accept(&mut self, line: &[u8]) -> Option<Value> {
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii();
        match batch::split(line) {
            None => parse(line).map(|message| self.unread.extend(message)).err(),
            Some(Err(error)) => Some(error),
            Some(Ok(messages)) => {
                let errors = messages
                    .iter()
                    .map(|text| parse(text.as_bytes()).map(|message| self.unread.extend(message)));
                let errors = errors.filter_map(Result::err).collect();
                self.batches.open(&self.unread, errors)
            }
        }
    }

    /// In a task of its own, because `rmcp` may drop `receive` at any await.
    fn answer(&self, answer: Option<Value>) {
        if let Some(answer) = answer {
            tokio::spawn(self.write(Some(serde_json::to_vec(&answer))));
        }
    }

    fn write(
        &self,
        message: Option<serde_json::Result<Vec<u8>>>,
    ) -> impl Future<Output = io::Result<()>> + use<> {
        let output = self.output.clone();
        async move {
            let Some(mut line) = message.transpose()? else { return Ok(()) };
            line.push(b'\n');
            let mut output = output.lock().await;
            output.write_all(&line).await?;
            output.flush().await
        }
    }
}

impl Transport<RoleServer> for Stdio {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ServerJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let line = match self.batches.collect(&message) {
            Some(replies) => replies.map(|replies| serde_json::to_vec(&replies)),
            None => Some(serde_json::to_vec(&message)),
        };
        self.write(line)
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        loop {
            if let Some(message) = self.unread.pop_front() {
                let replies = self.batches.withdraw(&message);
                self.answer(replies);
                return Some(message);
            }
            let answer = match self.input.next().await?.ok()? {
                Line::Whole(line) => self.accept(&line),
                Line::Oversized { id } => Some(too_large(id, self.input.decoder().limit)),
            };
            self.answer(answer);
        }
    }

    async fn close(&mut self) -> io::Result<()> {
        self.output.lock().await.flush().await
    }
}

/// Nothing for what needs no answer: a blank line, a response (we never ask), or a notification of the wrong shape.
fn parse(line: &[u8]) -> Result<Option<ClientJsonRpcMessage>, Value> {
    match serde_json::from_slice(line) {
        Ok(message @ (JsonRpcMessage::Request(_) | JsonRpcMessage::Notification(_))) => {
            return Ok(Some(message));
        }
        Ok(_) => return Ok(None),
        Err(_) if line.is_empty() => return Ok(None),
        Err(_) => {}
    }
    let value: Value = serde_json::from_slice(line).map_err(|error| {
        // Half a character in a string is JSON to a JavaScript client, which then waits for an answer to its id.
        let id = find_id(
            &line[..line.len().min(END_BYTES)],
            &line[line.len().saturating_sub(END_BYTES)..],
        );
        protocol_error(id, ErrorCode::PARSE_ERROR, &format!("The line is not JSON: {error}."))
    })?;
    if value.get("id").is_none() && value["method"].is_string() {
        return Ok(None);
    }
    let id =
        Some(value["id"].clone()).filter(|id| id.is_string() || id.is_number()).unwrap_or_default();
    Err(protocol_error(
        id,
        ErrorCode::INVALID_REQUEST,
        "That is not one JSON-RPC 2.0 request. Send one on each line.",
    ))
}

#[derive(Debug, PartialEq)]
enum Line {
    Whole(BytesMut),
    Oversized { id: Value },
}

struct Lines {
    limit: usize,
    searched: usize,
    /// The start of the line that is being thrown away.
    discarded_start: Option<Vec<u8>>,
}

impl Decoder for Lines {
    type Item = Line;
    type Error = io::Error;

    fn decode(&mut self, source: &mut BytesMut) -> io::Result<Option<Line>> {
        let end =
            memchr::memchr(b'\n', &source[self.searched..]).map(|offset| self.searched + offset);
        if end.unwrap_or(source.len()) > self.limit {
            self.discarded_start.get_or_insert_with(|| source[..END_BYTES].to_vec());
        }
        let Some(end) = end else {
            if self.discarded_start.is_some() {
                source.advance(source.len().saturating_sub(END_BYTES));
            }
            self.searched = source.len();
            return Ok(None);
        };
        self.searched = 0;
        let line = source.split_to(end + 1);
        if line.len() > 1 << 20 {
            // Or the buffer would stay this large for good.
            *source = BytesMut::from(&source[..]);
        }
        Ok(Some(match self.discarded_start.take() {
            Some(start) => Line::Oversized {
                id: find_id(&start, &line[line.len().saturating_sub(END_BYTES)..]),
            },
            None => Line::Whole(line),
        }))
    }

    fn decode_eof(&mut self, source: &mut BytesMut) -> io::Result<Option<Line>> {
        if !source.is_empty() && !source.ends_with(b"\n") {
            source.extend_from_slice(b"\n");
        }
        self.decode(source)
    }
}

/// The id before the request's first nested object, or else the last one after its last.
fn find_id(start: &[u8], end: &[u8]) -> Value {
    let (start, end) = (String::from_utf8_lossy(start), String::from_utf8_lossy(end));
    [start.split('{').nth(1), end.rsplit('}').nth(1)]
        .into_iter()
        .filter_map(|fields| {
            let value = fields?.split_once("\"id\"")?.1.trim_start().strip_prefix(':')?;
            serde_json::Deserializer::from_str(value).into_iter().next()?.ok()
        })
        .next()
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn each_line_is_whole_or_refused_by_its_id(
            requests in prop::collection::vec((0..2000_usize, any::<bool>()), 0..6),
            step in 1..700_usize,
        ) {
            let line = |(id, &(size, id_first)): (usize, &(usize, bool))| {
                let params = format!(r#""params":{{"id":-1,"text":"{}"}}"#, "x".repeat(size));
                if id_first { format!("{{\"id\":{id},{params}}}\n") } else { format!("{{{params},\"id\": {id}}}\n") }
            };
            let sent: Vec<_> = requests.iter().enumerate().map(line).collect();
            let mut lines = Lines { limit: 1000, searched: 0, discarded_start: None };
            let (mut buffer, mut received) = (BytesMut::new(), Vec::new());
            for piece in sent.concat().as_bytes().chunks(step) {
                buffer.extend_from_slice(piece);
                received.extend(std::iter::from_fn(|| lines.decode(&mut buffer).unwrap()));
                prop_assert!(buffer.len() <= 1000);
            }
            let expected = sent.iter().enumerate().map(|(id, line)| match line.len() {
                ..=1001 => Line::Whole(line.as_bytes().into()),
                _ => Line::Oversized { id: id.into() },
            });
            prop_assert_eq!(received, expected.collect::<Vec<_>>());
        }
    }
}
