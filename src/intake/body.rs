//! Reads the bodies of requests, with a deadline and within a budget that they share.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::StatusCode;
use axum::http::request::Parts;
use bytes::Bytes;
use futures_util::StreamExt;
use tokio::time::{Instant, timeout, timeout_at};

use super::room::{Room, RoomShare};
use super::weight::{BUDGET_BYTES, TooManyValues, weigh};
use crate::tasks::blocking_if_large;

/// Progress is counted in steps of this size. The first is free, so a small request never waits.
const STEP_BYTES: usize = 64 << 10;
/// For each step, so that a body that trickles ends like one that has stopped.
const STEP_DEADLINE: Duration = Duration::from_secs(20);
/// How long a step may take while another request waits for room.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub struct Bodies {
    limit: usize,
    room: Arc<Room>,
}

/// A whole body. It counts against the budget until it is dropped.
#[derive(Debug)]
pub struct Received {
    pub bytes: Bytes,
    /// What it will take in memory once it is parsed.
    pub weight: usize,
    _share: RoomShare,
}

#[derive(Debug, thiserror::Error)]
pub enum Unread {
    #[error(
        "The request is too large: the limit is {0} bytes (OPENCODE_MCP_REQUEST_BYTES). Send less."
    )]
    TooLarge(usize),
    #[error(transparent)]
    TooManyValues(#[from] TooManyValues),
    #[error("The request's body stopped arriving, so nothing was done. Send it again.")]
    Stalled,
    #[error("The request's body is cut off or badly chunked, so nothing was done. Send it again.")]
    Broken,
    #[error("Too many large requests are in progress, so nothing was done. Send it again later.")]
    Crowded,
}

impl Bodies {
    pub fn new(limit: usize) -> Self {
        Self { limit, room: Room::new(BUDGET_BYTES, PATIENCE) }
    }

    /// Only for a request with a valid token, because its connection is then kept until it has
    /// been answered.
    pub async fn read(&self, parts: &Parts, body: Body) -> Result<Received, Unread> {
        let connection = parts.extensions.get::<Arc<RoomShare>>();
        let share = self.room.enter();
        let reading = self.collect(body, &share, connection);
        let bytes = share.evicted.run_until_cancelled(reading).await.ok_or(Unread::Stalled)??;
        share.protect();
        let text = bytes.clone();
        let weight = blocking_if_large(bytes.len(), move || weigh(&text)).await?;
        if weight > STEP_BYTES {
            charge(&share, weight).await?;
            share.protect();
        }
        if let Some(connection) = connection {
            connection.protect();
        }
        Ok(Received { bytes, weight, _share: share })
    }

    async fn collect(
        &self,
        body: Body,
        share: &RoomShare,
        connection: Option<&Arc<RoomShare>>,
    ) -> Result<Bytes, Unread> {
        let declared = body.size_hint().exact().and_then(|length| length.try_into().ok());
        let expected = declared.unwrap_or(self.limit).min(self.limit);
        let mut pieces = body.into_data_stream();
        let mut bytes = Vec::new();
        let mut step_end = STEP_BYTES;
        let mut deadline = Instant::now() + STEP_DEADLINE;
        loop {
            let piece = timeout_at(deadline, pieces.next()).await.map_err(|_| Unread::Stalled)?;
            let Some(piece) = piece else { return Ok(bytes.into()) };
            let piece = piece.map_err(|_| Unread::Broken)?;
            let length = bytes.len() + piece.len();
            if length > self.limit {
                return Err(Unread::TooLarge(self.limit));
            }
            if length > step_end {
                charge(share, expected).await?;
                step_end = length.next_multiple_of(STEP_BYTES);
                deadline = Instant::now() + STEP_DEADLINE;
                if let Some(connection) = connection {
                    connection.await_client();
                }
            }
            bytes.extend_from_slice(&piece);
        }
    }
}

/// Also starts the client's time for its next step.
async fn charge(share: &RoomShare, bytes: usize) -> Result<(), Unread> {
    timeout(STEP_DEADLINE, share.resize(bytes)).await.map_err(|_| Unread::Crowded)
}

impl Unread {
    pub fn status(&self) -> StatusCode {
        match self {
            Self::TooLarge(_) | Self::TooManyValues(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Self::Stalled => StatusCode::REQUEST_TIMEOUT,
            Self::Broken => StatusCode::BAD_REQUEST,
            Self::Crowded => StatusCode::SERVICE_UNAVAILABLE,
        }
    }
}
