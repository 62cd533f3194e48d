//! The JSON-RPC errors that we give before `rmcp` sees a request.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use rmcp::model::ErrorCode;
use serde_json::{Value, json};

use crate::intake::Unread;

pub fn protocol_error(id: Value, code: ErrorCode, message: &str) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}})
}

pub fn unread(id: Value, reason: &Unread) -> Value {
    protocol_error(id, ErrorCode::INVALID_REQUEST, &reason.to_string())
}

pub fn refuse(status: StatusCode, message: &str) -> Response {
    (status, Json(protocol_error(Value::Null, ErrorCode::INVALID_REQUEST, message))).into_response()
}
