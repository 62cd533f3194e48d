//! Calls of the Agents API.

use std::time::Duration;

use reqwest::header::{ACCEPT, AUTHORIZATION};
use reqwest::{Method, RequestBuilder, Response};
use secrecy::SecretString;
use serde_json::{Value, json};

use super::AgentsTurn;
use crate::chat::Failure;
use crate::config::NotionSettings;
use crate::notion::Lenient;
use crate::notion::http::{Http, Poll};
use crate::notion::retry::Retry;

const BASE: &str = "https://api.notion.com/v1";
const VERSION: &str = "2026-03-11";
/// The user's personal agent.
pub const AGENT: &str = "notion_ai";
/// How many of the latest sessions are searched for a message whose reply was lost.
const RECENT_SESSIONS: usize = 20;
/// How long a stop waits for the history to show the turn, and then for the turn to end.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(5);

pub struct AgentsApi {
    pub http: Http,
}

impl AgentsApi {
    pub fn new(settings: &NotionSettings, token: SecretString) -> Result<Self, Failure> {
        Ok(Self { http: Http::new(settings, BASE, token)? })
    }

    /// Someone waits at a terminal for some of these, so only a rate limit is waited out.
    pub async fn get(&self, path: &[&str]) -> Result<Value, Failure> {
        let read = || self.http.read(Retry::Briefly, || self.request(Method::GET, path));
        Retry::WhileLimited.run(read).await
    }

    pub async fn write(
        &self,
        retry: Retry,
        request: impl Fn() -> RequestBuilder,
    ) -> Result<Value, Failure> {
        retry.run(|| self.http.write(request())).await
    }

    pub fn post(&self, path: &[&str]) -> RequestBuilder {
        self.request(Method::POST, path)
    }

    pub async fn stream(&self, retry: Retry, body: &Value) -> Result<Response, Failure> {
        let request = || self.post(&["sessions"]).header(ACCEPT, "text/event-stream").json(body);
        retry.run(|| self.http.open(request())).await
    }

    pub async fn session(&self, id: &str) -> Result<Value, Failure> {
        let request = || self.request(Method::GET, &["sessions", id]);
        self.http.read(Retry::Patiently, request).await.map_err(|failure| match failure {
            Failure::Rejected { status: 404, .. } => Failure::ConversationGone,
            failure => failure,
        })
    }

    pub async fn events(&self, session_id: &str, query: &Value) -> Result<Value, Failure> {
        self.http
            .read(Retry::Patiently, || {
                self.post(&["sessions", session_id, "events", "query"]).json(query)
            })
            .await
    }

    pub async fn session_of(&self, turn: &AgentsTurn) -> Result<Option<String>, Failure> {
        match &turn.session_id {
            Some(id) => Ok(Some(id.clone())),
            None => {
                Ok(self.find_message(turn).await?.map(|event| event["session_id"].text().into()))
            }
        }
    }

    /// This turn's `user.message` event, if the history holds it.
    pub async fn find_message(&self, turn: &AgentsTurn) -> Result<Option<Value>, Failure> {
        let sessions = match &turn.session_id {
            Some(id) => vec![id.clone()],
            None => {
                let filter = json!({"property": "agent_id", "string": {"equals": AGENT}});
                let query = json!({"filter": filter, "page_size": RECENT_SESSIONS});
                let recent = self
                    .http
                    .read(Retry::Patiently, || self.post(&["sessions", "query"]).json(&query))
                    .await?;
                recent["results"]
                    .items()
                    .iter()
                    .take(RECENT_SESSIONS)
                    .map(|session| session["id"].text().into())
                    .collect()
            }
        };
        for session_id in sessions {
            let mut query = json!({
                "filter": {"property": "type", "event_type": {"equals": "user.message"}},
                "sorts": [{"property": "sequence", "direction": "descending"}],
            });
            loop {
                let page = self.events(&session_id, &query).await?;
                let is_ours = |event: &&Value| event["metadata"]["turn_id"] == *turn.turn_id;
                if let Some(event) = page["results"].items().iter().find(is_ours) {
                    return Ok(Some(event.clone()));
                } else if !turn_page(&mut query, &page) {
                    break;
                }
            }
        }
        Ok(None)
    }

    /// Cancels by event, so that a turn which someone else has started since goes on.
    pub async fn cancel(&self, turn: &AgentsTurn) -> Result<(), Failure> {
        let poll = Poll::start();
        let message = loop {
            match self.find_message(turn).await? {
                Some(message) => break message,
                None if poll.is_past(CANCEL_TIMEOUT) => return Ok(()),
                None => poll.pause().await,
            }
        };
        let id = message["session_id"].text();
        let mut session = self.session(id).await?;
        if is_running(&session["status"]) {
            let body = json!({"event_id": message["id"]});
            let request = || self.post(&["sessions", id, "cancel"]).json(&body);
            session = self.write(Retry::Patiently, request).await?;
        }
        let poll = Poll::start();
        while is_running(&session["status"]) && !poll.is_past(CANCEL_TIMEOUT) {
            poll.pause().await;
            session = self.session(id).await?;
        }
        Ok(())
    }

    fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let request = self.http.client.request(method, self.http.url(path));
        request
            .header(AUTHORIZATION, self.http.secret_header("Bearer "))
            .header("notion-version", VERSION)
    }
}

pub fn is_running(status: &Value) -> bool {
    matches!(status.text(), "queued" | "in_progress")
}

/// Points the query at the next page, if there is one. A page may be empty without being the last.
pub fn turn_page(query: &mut Value, page: &Value) -> bool {
    let has_more = page["has_more"] == true
        && page["next_cursor"].is_string()
        && page["next_cursor"] != query["start_cursor"];
    query["start_cursor"] = page["next_cursor"].clone();
    has_more
}
