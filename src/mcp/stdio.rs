//! MCP on standard input and output. `rmcp`'s own transport answers neither broken JSON nor most
//! oversized requests, which leaves the client waiting.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileTypeExt;
use std::pin::Pin;
use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use rmcp::model::{
    ClientJsonRpcMessage, ContentBlock, ErrorCode, GetExtensions, JsonRpcMessage, ResourceContents,
    ServerJsonRpcMessage, ServerResult,
};
use rmcp::service::ServerInitializeError;
use rmcp::transport::Transport;
use rmcp::{RoleServer, ServiceExt};
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::sync::{Mutex, Semaphore};
use tokio_util::codec::FramedRead;

use super::Toolbox;
use super::batch::{self, Outgoing, WireBatches};
use super::errors::{protocol_error, unread};
use super::forms::{Outlet, Returned};
use super::lines::{Line, Lines, id_of};
use crate::intake::{BUDGET_BYTES, Unread, weigh};
use crate::tasks::blocking_if_large;

/// What a request costs besides its values, so that the number of small ones is bounded too.
const REQUEST_BYTES: usize = 16 << 10;
/// Past this many, no more is read until the client has taken some.
const MAX_UNWRITTEN_LINES: usize = 1024;

/// Returns when the client closes standard input.
pub async fn serve_stdio(mut toolbox: Toolbox) -> Result<()> {
    let input: Pin<Box<dyn AsyncRead + Send>> = match pollable(io::stdin().as_fd())? {
        Some(file) => Box::pin(pipe::Receiver::from_file_unchecked(file)?),
        None => Box::pin(tokio::io::stdin()),
    };
    let output: OutputStream = match pollable(io::stdout().as_fd())? {
        Some(file) => Box::pin(pipe::Sender::from_file_unchecked(file)?),
        None => Box::pin(tokio::io::stdout()),
    };
    let lines = Lines::new(toolbox.engine.services.settings.limits.request_bytes);
    let input = FramedRead::new(input, lines);
    let output = Arc::new(Output {
        stream: Mutex::new(output),
        places: Semaphore::new(MAX_UNWRITTEN_LINES),
    });
    let (outlet, mut forms) = Outlet::open();
    toolbox.outlet = Some(outlet);
    let forms_output = output.clone();
    tokio::spawn(async move {
        while let Some(message) = forms.recv().await {
            let _ = write(forms_output.clone(), Outgoing::Form(message)).await;
        }
    });
    let transport = StdioTransport {
        toolbox: toolbox.clone(),
        input,
        output,
        budget: Arc::new(Semaphore::new(BUDGET_BYTES)),
        parsing: None,
        unread: VecDeque::new(),
        batches: WireBatches::default(),
    };
    match toolbox.serve(transport).await {
        Ok(service) => {
            service.waiting().await?;
            Ok(())
        }
        Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

/// A pipe or socket can be polled, which spares each message two hops between OS threads. A
/// terminal or file cannot.
fn pollable(stream: BorrowedFd) -> Result<Option<File>> {
    let file = File::from(stream.try_clone_to_owned()?);
    let kind = file.metadata()?.file_type();
    if !kind.is_fifo() && !kind.is_socket() {
        return Ok(None);
    }
    let flags = OFlag::from_bits_retain(fcntl(&file, FcntlArg::F_GETFL)?);
    fcntl(&file, FcntlArg::F_SETFL(flags | OFlag::O_NONBLOCK))?;
    Ok(Some(file))
}

type OutputStream = Pin<Box<dyn AsyncWrite + Send>>;

struct Output {
    stream: Mutex<OutputStream>,
    /// One for each line that waits to be written.
    places: Semaphore,
}

struct StdioTransport {
    toolbox: Toolbox,
    input: FramedRead<Pin<Box<dyn AsyncRead + Send>>, Lines>,
    output: Arc<Output>,
    /// In bytes, for the requests in progress.
    budget: Arc<Semaphore>,
    /// Kept here, because `rmcp` may drop `receive` while a large line is on another OS thread.
    parsing: Option<BoxFuture<'static, Incoming>>,
    /// The messages of the last line that `rmcp` has not taken yet.
    unread: VecDeque<ClientJsonRpcMessage>,
    batches: WireBatches,
}

/// A parsed line.
#[derive(Default)]
struct Incoming {
    messages: VecDeque<ClientJsonRpcMessage>,
    errors: Vec<Value>,
    is_batch: bool,
    form: Option<Returned>,
}

impl Incoming {
    /// Parses the line once the budget has room. Its requests hold that until they are answered.
    async fn admit(line: Bytes, budget: Arc<Semaphore>) -> Self {
        let text = line.clone();
        let weight = match blocking_if_large(line.len(), move || weigh(&text)).await {
            Ok(weight) => weight,
            Err(reason) => {
                let errors = vec![unread(id_of(&line), &reason.into())];
                return Self { errors, ..Self::default() };
            }
        };
        let charge = (weight + REQUEST_BYTES).min(BUDGET_BYTES);
        let share = Arc::new(budget.acquire_many_owned(charge as u32).await);
        let mut incoming = blocking_if_large(weight, move || Self::parse(&line)).await;
        for message in &mut incoming.messages {
            if let JsonRpcMessage::Request(request) = message {
                request.request.extensions_mut().insert(share.clone());
            }
        }
        incoming
    }

    fn parse(line: &[u8]) -> Self {
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii();
        let mut incoming = Self { form: Returned::parse(line), ..Self::default() };
        match batch::split(line) {
            _ if incoming.form.is_some() => {}
            None => incoming.add(line),
            Some(Err(error)) => incoming.errors.push(error),
            Some(Ok(messages)) => {
                incoming.is_batch = true;
                for text in messages {
                    incoming.add(text.as_bytes());
                }
            }
        }
        incoming
    }

    fn add(&mut self, text: &[u8]) {
        match parse(text) {
            Ok(message) => self.messages.extend(message),
            Err(error) => self.errors.push(error),
        }
    }
}

impl StdioTransport {
    /// Queues a line's messages, and gives any answer that is due at once.
    fn accept(&mut self, Incoming { messages, mut errors, is_batch, form }: Incoming) {
        if let Some(form) = form {
            let toolbox = self.toolbox.clone();
            tokio::spawn(async move { toolbox.take_back(form).await });
        }
        self.unread = messages;
        let answer = if is_batch {
            self.batches.open(&self.unread, errors)
        } else {
            errors.pop().map(Outgoing::Refusal)
        };
        self.answer(answer);
    }

    /// In a task of its own, because `rmcp` may drop `receive` at any await.
    fn answer(&self, answer: Option<Outgoing>) {
        if let Some(answer) = answer {
            tokio::spawn(write(self.output.clone(), answer));
        }
    }
}

async fn write(output: Arc<Output>, outgoing: Outgoing) -> io::Result<()> {
    // Taken first, so that lines leave in the order in which they were given.
    let _place = output.places.acquire().await;
    let mut output = output.stream.lock().await;
    let bytes = content_bytes(&outgoing);
    let mut line = blocking_if_large(bytes, move || serde_json::to_vec(&outgoing)).await?;
    line.push(b'\n');
    output.write_all(&line).await?;
    output.flush().await
}

/// The size of the texts and attachments, which are all that can make a line large.
fn content_bytes(outgoing: &Outgoing) -> usize {
    let message = match outgoing {
        Outgoing::Message(message) => &**message,
        Outgoing::Refusal(_) | Outgoing::Form(_) => return 0,
        Outgoing::Replies(replies) => return replies.iter().map(content_bytes).sum(),
    };
    let JsonRpcMessage::Response(response) = message else { return 0 };
    let ServerResult::CallToolResult(result) = &response.result else { return 0 };
    let size = |block: &ContentBlock| match block {
        ContentBlock::Text(text) => text.text.len(),
        ContentBlock::Image(image) => image.data.len(),
        ContentBlock::Resource(embedded) => match &embedded.resource {
            ResourceContents::BlobResourceContents { blob, .. } => blob.len(),
            _ => 0,
        },
        _ => 0,
    };
    result.content.iter().map(size).sum()
}

impl Transport<RoleServer> for StdioTransport {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ServerJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let outgoing = self.batches.collect(message);
        let output = self.output.clone();
        async move {
            match outgoing {
                Some(outgoing) => write(output, outgoing).await,
                None => Ok(()),
            }
        }
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        loop {
            if let Some(message) = self.unread.pop_front() {
                let replies = self.batches.withdraw(&message);
                self.answer(replies);
                return Some(message);
            }
            if let Some(parsing) = &mut self.parsing {
                let incoming = parsing.await;
                self.parsing = None;
                self.accept(incoming);
                continue;
            }
            drop(self.output.places.acquire().await);
            match self.input.next().await?.ok()? {
                Line::Whole(line) => {
                    let parsing = Incoming::admit(line.freeze(), self.budget.clone());
                    self.parsing = Some(Box::pin(parsing));
                }
                Line::Oversized { id } => {
                    let error = unread(id, &Unread::TooLarge(self.input.decoder().limit));
                    self.answer(Some(Outgoing::Refusal(error)));
                }
            }
        }
    }

    async fn close(&mut self) -> io::Result<()> {
        self.output.stream.lock().await.flush().await
    }
}

/// Nothing for what needs no answer: a blank line, a response to no form, or a notification of
/// the wrong shape.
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
        // Half a character in a string is JSON to a JavaScript client, which then waits for an
        // answer to its id.
        protocol_error(
            id_of(line),
            ErrorCode::PARSE_ERROR,
            &format!("The line is not JSON: {error}."),
        )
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
