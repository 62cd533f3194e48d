//! JSON-RPC batches, which revision 2025-03-26 requires a server to accept and `rmcp` does not.

use std::collections::{HashSet, VecDeque};

use rmcp::model::{
    ClientJsonRpcMessage, ClientNotification, ErrorCode, JsonRpcError, JsonRpcMessage, RequestId,
    ServerJsonRpcMessage,
};
use serde::Serialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::errors::protocol_error;

/// A batch's replies are all held until its last is ready.
const MAX_MESSAGES: usize = 32;

/// The messages of a batch, or its refusal. `None` if the text is no JSON array.
pub fn split(text: &[u8]) -> Option<Result<Vec<&str>, Value>> {
    let messages: Vec<&RawValue> = serde_json::from_slice(text).ok()?;
    if !(1..=MAX_MESSAGES).contains(&messages.len()) {
        let advice = format!("A batch holds 1 to {MAX_MESSAGES} messages.");
        return Some(Err(protocol_error(Value::Null, ErrorCode::INVALID_REQUEST, &advice)));
    }
    Some(Ok(messages.into_iter().map(RawValue::get).collect()))
}

/// The batches of a stream that still wait for replies. Each method returns a batch's answer once
/// that is whole.
#[derive(Default)]
pub struct WireBatches(Vec<OpenBatch>);

struct OpenBatch {
    awaited: HashSet<RequestId>,
    replies: Vec<Outgoing>,
}

/// A line to write, which is not serialised yet.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Outgoing {
    Message(Box<ServerJsonRpcMessage>),
    /// One of our own, for what `rmcp` never saw.
    Refusal(Value),
    /// A message about a form.
    Form(Value),
    Replies(Vec<Outgoing>),
}

impl WireBatches {
    pub fn open(
        &mut self,
        messages: &VecDeque<ClientJsonRpcMessage>,
        errors: Vec<Value>,
    ) -> Option<Outgoing> {
        let id = |message: &ClientJsonRpcMessage| match message {
            JsonRpcMessage::Request(request) => Some(request.id.clone()),
            _ => None,
        };
        let awaited = messages.iter().filter_map(id).collect();
        let replies = errors.into_iter().map(Outgoing::Refusal).collect();
        self.0.push(OpenBatch { awaited, replies });
        self.finish(self.0.len() - 1)
    }

    /// A message that belongs to no batch is given back at once.
    pub fn collect(&mut self, message: ServerJsonRpcMessage) -> Option<Outgoing> {
        let index = match &message {
            JsonRpcMessage::Response(response) => self.settle(&response.id),
            JsonRpcMessage::Error(JsonRpcError { id: Some(id), .. }) => self.settle(id),
            _ => None,
        };
        let message = Outgoing::Message(Box::new(message));
        let Some(index) = index else { return Some(message) };
        self.0[index].replies.push(message);
        self.finish(index)
    }

    /// A request that the client cancels gets no reply.
    pub fn withdraw(&mut self, message: &ClientJsonRpcMessage) -> Option<Outgoing> {
        let JsonRpcMessage::Notification(message) = message else { return None };
        let ClientNotification::CancelledNotification(cancelled) = &message.notification else {
            return None;
        };
        let index = self.settle(cancelled.params.request_id.as_ref()?)?;
        self.finish(index)
    }

    fn settle(&mut self, id: &RequestId) -> Option<usize> {
        let index = self.0.iter().position(|batch| batch.awaited.contains(id))?;
        self.0[index].awaited.remove(id);
        Some(index)
    }

    fn finish(&mut self, index: usize) -> Option<Outgoing> {
        if !self.0[index].awaited.is_empty() {
            return None;
        }
        let replies = self.0.remove(index).replies;
        if replies.is_empty() { None } else { Some(Outgoing::Replies(replies)) }
    }
}
