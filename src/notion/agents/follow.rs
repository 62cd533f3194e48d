//! Follows a turn across streams that close early, filling the gaps from the session's history.

use std::pin::pin;

use futures_util::StreamExt;
use reqwest::Response;
use serde_json::{Value, json};

use super::AgentsTurn;
use super::api::{AgentsApi, is_running, turn_page};
use super::reply::{ReplyBuilder, ending};
use crate::chat::{Ending, Failure, Update, Updates};
use crate::notion::http::{self, LINE_TOO_LONG, MAX_LINE_BYTES, Poll};
use crate::notion::retry::Retry;
use crate::notion::{Lenient, forward, to_ticket};
use crate::tasks::blocking_if_large;

pub struct EventFollower<'a> {
    api: &'a AgentsApi,
    turn: AgentsTurn,
    reply: ReplyBuilder,
    updates: &'a Updates,
}

impl<'a> EventFollower<'a> {
    pub fn new(api: &'a AgentsApi, turn: AgentsTurn, updates: &'a Updates) -> Self {
        Self { api, turn, reply: ReplyBuilder::default(), updates }
    }

    /// Starts with the response to the send, if there was one.
    pub async fn follow(mut self, response: Option<Response>) -> Ending {
        self.run(response).await.unwrap_or_else(|failure| match failure {
            Failure::ConversationGone | Failure::TooLarge { .. } => Ending::Failed(failure),
            failure => Ending::Unknown(failure),
        })
    }

    async fn run(&mut self, response: Option<Response>) -> Result<Ending, Failure> {
        if let Some(response) = response {
            self.read_stream(response).await?;
        }
        let poll = Poll::start();
        while self.reply.ending.is_none()
            && (self.reply.position.is_none() || self.turn.session_id.is_none())
        {
            match self.api.find_message(&self.turn).await? {
                Some(message) => self.read_event(&message).await?,
                // Only a known session can prove that the message is absent: the search covers just
                // the latest few.
                None if poll.is_past(self.api.http.arrival) && self.turn.session_id.is_some() => {
                    return Ok(Ending::NotSent(Failure::NotReceived));
                }
                None if poll.is_past(self.api.http.arrival) => {
                    return Ok(Ending::Failed(Failure::StoppedEarly));
                }
                None => poll.pause().await,
            }
        }
        let session_id = self.turn.session_id.clone().unwrap_or_default();
        let mut idle = Poll::start();
        while self.reply.ending.is_none() {
            let session = self.api.session(&session_id).await?;
            self.read_history(&session_id).await?;
            if self.reply.ending.is_none() && is_running(&session["status"]) {
                self.resume(&session_id).await?;
                idle = Poll::start();
            } else if self.reply.ending.is_none() && idle.is_past(self.api.http.arrival) {
                // The history may lag behind the session, but not for ever.
                return Ok(ending(&session, &self.api.http)
                    .unwrap_or(Ending::Failed(Failure::StoppedEarly)));
            }
            if self.reply.ending.is_none() {
                idle.pause().await;
            }
        }
        Ok(self.reply.ending.take().expect("the loop ends with an ending"))
    }

    async fn resume(&mut self, session_id: &str) -> Result<(), Failure> {
        let last_event = self.reply.position.as_ref().map(|(_, id)| id);
        let body = json!({"session_id": session_id, "continue_from": last_event});
        let response = self.api.stream(Retry::Patiently, &body).await?;
        self.read_stream(response).await
    }

    async fn read_history(&mut self, session_id: &str) -> Result<(), Failure> {
        let after = self.reply.position.as_ref().map(|(sequence, _)| sequence);
        let mut query =
            json!({"filter": {"property": "sequence", "number": {"greater_than": after}}});
        loop {
            let page = self.api.events(session_id, &query).await?;
            for event in page["results"].items() {
                self.read_event(event).await?;
            }
            if self.reply.ending.is_some() || !turn_page(&mut query, &page) {
                return Ok(());
            }
        }
    }

    /// Reads server-sent events until the turn or the stream ends. Each frame's JSON repeats its
    /// name.
    async fn read_stream(&mut self, response: Response) -> Result<(), Failure> {
        let mut lines = pin!(http::lines(response.bytes_stream()));
        let mut data = Vec::new();
        while self.reply.ending.is_none() {
            let line = match lines.next().await {
                Some(Ok(line)) => line,
                Some(Err(failure @ Failure::TooLarge { .. })) => return Err(failure),
                _ => break,
            };
            if let Some(more) = line.strip_prefix(b"data:") {
                data.extend_from_slice(more);
            } else if line.trim_ascii().is_empty() {
                self.read_frame(std::mem::take(&mut data)).await?;
            }
            if data.len() > MAX_LINE_BYTES {
                return Err(LINE_TOO_LONG);
            }
        }
        self.read_frame(data).await
    }

    async fn read_frame(&mut self, data: Vec<u8>) -> Result<(), Failure> {
        let parsed = blocking_if_large(data.len(), move || serde_json::from_slice(&data));
        let frame: Value = parsed.await.unwrap_or_default();
        match frame["type"].text() {
            "session.snapshot" => self.learn_session(&frame["session"]["id"]).await,
            "event.provisional" | "event.committed" => self.read_event(&frame["event"]).await?,
            // However the stream says that it ended, only a status event or the session tells how
            // the turn did.
            _ => {}
        }
        Ok(())
    }

    async fn read_event(&mut self, event: &Value) -> Result<(), Failure> {
        self.learn_session(&event["session_id"]).await;
        let updates = self.reply.read(event, &self.turn.turn_id, &self.api.http)?;
        forward(updates, self.updates).await;
        Ok(())
    }

    async fn learn_session(&mut self, id: &Value) {
        if self.turn.session_id.is_none() && id.is_string() {
            self.turn.session_id = Some(id.text().into());
            forward([Update::Ticket(to_ticket(&self.turn))], self.updates).await;
        }
    }
}
