//! JSON-RPC batches, which revision 2025-03-26 requires a server to accept and `rmcp` does not.

use std::collections::{HashSet, VecDeque};

use rmcp::model::{
    ClientJsonRpcMessage, ClientNotification, ErrorCode, JsonRpcMessage, RequestId,
    ServerJsonRpcMessage,
};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::protocol_error;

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

/// The batches of a stream that still wait for replies. Each method returns a batch's answer once that is whole.
#[derive(Default)]
pub struct Batches(Vec<Batch>);

struct Batch {
    awaited: HashSet<RequestId>,
    replies: Vec<Value>,
}

impl Batches {
    pub fn open(
        &mut self,
        messages: &VecDeque<ClientJsonRpcMessage>,
        errors: Vec<Value>,
    ) -> Option<Value> {
        let id = |message: &ClientJsonRpcMessage| match message {
            JsonRpcMessage::Request(request) => Some(request.id.clone()),
            _ => None,
        };
        self.0.push(Batch { awaited: messages.iter().filter_map(id).collect(), replies: errors });
        self.finish(self.0.len() - 1)
    }

    /// `None` if the message belongs to no batch.
    pub fn collect(&mut self, message: &ServerJsonRpcMessage) -> Option<Option<Value>> {
        let index = self.settle(match message {
            JsonRpcMessage::Response(response) => &response.id,
            JsonRpcMessage::Error(error) => error.id.as_ref()?,
            _ => return None,
        })?;
        self.0[index].replies.push(json!(message));
        Some(self.finish(index))
    }

    /// A request that the client cancels gets no reply.
    pub fn withdraw(&mut self, message: &ClientJsonRpcMessage) -> Option<Value> {
        let JsonRpcMessage::Notification(message) = message else { return None };
        let ClientNotification::CancelledNotification(cancelled) = &message.notification else {
            return None;
        };
        let index = self.settle(cancelled.params.request_id.as_ref()?)?;
        self.finish(index)
    }

    fn settle(&mut self, id: &RequestId) -> Option<usize> {
        self.0.iter_mut().position(|batch| batch.awaited.remove(id))
    }

    fn finish(&mut self, index: usize) -> Option<Value> {
        let replies = self.0[index].awaited.is_empty().then(|| self.0.remove(index).replies)?;
        (!replies.is_empty()).then(|| replies.into())
    }
}
