//! When a call that its client has given up ends its job too.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use axum::http::request::Parts;
use rmcp::RoleServer;
use rmcp::model::{ProtocolVersion, RequestId};
use rmcp::service::RequestContext;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::forms::SMALL_BYTES;
use super::session::SessionId;

const CANCELLED: &str = "notifications/cancelled";

/// Marks a call that neither started its job nor let it go on.
#[derive(Clone, Copy, Debug)]
pub struct OnlyWatches;

/// Marks a call that only a notification withdraws.
#[derive(Clone, Copy, Debug)]
struct InSession;

type CallKey = (SessionId, RequestId);

/// The HTTP calls that are being served to clients with a session id. Such a client withdraws a
/// call by a notification in another request, which `rmcp` cannot match without sessions.
#[derive(Debug, Default)]
pub struct SessionCalls(Mutex<HashMap<CallKey, CancellationToken>>);

/// Holds a call's place in the table.
pub struct SessionCall<'a>(&'a SessionCalls, CallKey);

impl SessionCalls {
    /// The call gets a token that outlasts its connection, since Codex drops that before it sends
    /// the notification.
    pub fn enter(&self, context: &mut RequestContext<RoleServer>) -> Option<SessionCall<'_>> {
        let session = context.extensions.get::<Parts>()?.extensions.get::<SessionId>()?.clone();
        if context.extensions.get::<OnlyWatches>().is_some() || cancels_by_dropping(context) {
            return None;
        }
        let key = (session, context.id.clone());
        context.ct = CancellationToken::new();
        context.extensions.insert(InSession);
        let mut calls = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        calls.insert(key.clone(), context.ct.clone());
        Some(SessionCall(self, key))
    }

    /// Withdraws the call that this body names, if it is such a notification.
    pub fn heed(&self, session: &SessionId, body: &[u8]) {
        let names_it = |text: &str| text.contains("cancelled");
        if body.len() > SMALL_BYTES || !str::from_utf8(body).is_ok_and(names_it) {
            return;
        }
        let mut message: Value = serde_json::from_slice(body).unwrap_or_default();
        let id = message.pointer_mut("/params/requestId").map(Value::take);
        let calls = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if message["method"] == CANCELLED
            && let Some(Ok(id)) = id.map(serde_json::from_value)
            && let Some(token) = calls.get(&(session.clone(), id))
        {
            token.cancel();
        }
    }
}

impl Drop for SessionCall<'_> {
    fn drop(&mut self) {
        let Self(SessionCalls(calls), key) = self;
        calls.lock().unwrap_or_else(PoisonError::into_inner).remove(key);
    }
}

/// Outside a session, the token of an HTTP call fires when its connection drops.
pub fn cancels_its_job(context: &RequestContext<RoleServer>) -> bool {
    if !context.ct.is_cancelled() || context.extensions.get::<OnlyWatches>().is_some() {
        return false;
    }
    let is_http = context.extensions.get::<Parts>().is_some();
    !is_http || context.extensions.get::<InSession>().is_some() || cancels_by_dropping(context)
}

/// Revision 2026-07-28 makes that the way to cancel, and earlier ones say that it must not.
fn cancels_by_dropping(context: &RequestContext<RoleServer>) -> bool {
    context.protocol_version().is_some_and(|revision| revision >= ProtocolVersion::V_2026_07_28)
}
