//! Carries forms over HTTP to clients of the revisions before 2026-07-28.

use axum::body::{Body, Bytes};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures_util::stream::{self, StreamExt};
use serde_json::Value;
use tokio::sync::mpsc;

/// A client that names no mode has forms.
pub fn shows_forms(capabilities: &Value) -> bool {
    let modes = capabilities["elicitation"].as_object();
    modes.is_some_and(|modes| modes.contains_key("form") || !modes.contains_key("url"))
}

/// The answer, as an event stream with our own messages ahead of its end if there are any.
pub async fn with_messages(
    answer: impl Future<Output = Response> + Send + 'static,
    mut messages: mpsc::Receiver<Value>,
) -> Response {
    let mut answer = Box::pin(answer);
    let (first, answered) = tokio::select! {
        biased;
        Some(first) = messages.recv() => (Some(first), None),
        response = &mut answer => (None, Some(response)),
    };
    let theirs = match answered {
        Some(response) if !is_stream(&response) => return response,
        Some(response) => events(response).await.into_data_stream().boxed(),
        None => {
            let body = async move { events(answer.await).await.into_data_stream() };
            stream::once(body).flatten().boxed()
        }
    };
    let later = stream::poll_fn(move |context| messages.poll_recv(context));
    let ours = stream::iter(first).chain(later).map(|message| event(&message.to_string()));
    // `None` marks the end of the answer, which ends the stream.
    let theirs = theirs.map(Some).chain(stream::iter([None]));
    let merged = stream::select(ours.map(|event| Some(Ok(event))), theirs);
    let body = Body::from_stream(merged.scan((), |(), chunk| std::future::ready(chunk)));
    let headers =
        [(header::CONTENT_TYPE, "text/event-stream"), (header::CACHE_CONTROL, "no-cache")];
    (headers, body).into_response()
}

fn is_stream(response: &Response) -> bool {
    let kind = response.headers().get(header::CONTENT_TYPE);
    kind.is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"))
}

async fn events(response: Response) -> Body {
    if is_stream(&response) {
        return response.into_body();
    }
    let json = axum::body::to_bytes(response.into_body(), usize::MAX).await.unwrap_or_default();
    event(&String::from_utf8_lossy(&json)).into()
}

fn event(json: &str) -> Bytes {
    format!("data: {json}\n\n").into()
}
