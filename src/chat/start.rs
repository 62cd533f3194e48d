//! Runs a turn as a task of its own, whose parts the host reads as a stream.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::Stream;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::screen::ChatView;
use super::turn::drive;
use super::{Chat, TurnRequest};
use crate::refusal::Refusal;

/// Writes that a slow host may fall behind by, before it slows the read from Notion.
const BACKLOG: usize = 32;

/// Starts a turn, and gives its stream parts as lines of JSON. Dropping the stream stops the turn.
pub fn start_turn(
    chat: Arc<Chat>,
    request: TurnRequest,
) -> Result<impl Stream<Item = Bytes>, Refusal> {
    let lease = chat.engine.lease(&request.owner_id)?;
    let (lines, mut reader) = mpsc::channel(BACKLOG);
    let left = CancellationToken::new();
    let listening = left.clone().drop_guard();
    tokio::spawn(async move {
        let _lease = lease;
        run(&chat, &Arc::new(request), lines, left).await;
    });
    Ok(futures_util::stream::poll_fn(move |context| {
        let _listening = &listening;
        reader.poll_recv(context)
    }))
}

async fn run(
    chat: &Chat,
    request: &Arc<TurnRequest>,
    lines: mpsc::Sender<Bytes>,
    left: CancellationToken,
) {
    let mut screen = ChatView::new(lines);
    let outcome = drive(chat, request, &mut screen, &left).await;
    let failure = outcome.err().map(|error| format!("{error:#}"));
    let ending = failure.as_deref().unwrap_or("completed");
    tracing::info!(session = %request.session_id, "chat turn ended: {ending}");
    screen.finish(failure.as_deref()).await;
}
