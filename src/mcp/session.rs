//! The session id that stands in for a session.
//!
//! Before revision 2026-07-28 a client says only in `initialize` who it is and that it can show a
//! form, and we keep no sessions. So it is given an id that says both, which it sends back with
//! every request. A client that forges one changes only what it is sent itself.

use axum::http::{HeaderMap, HeaderValue};
use serde_json::Value;

use super::chat_client::ChatClient;
use super::form_stream::shows_forms;
use super::forms::SMALL_BYTES;
use crate::auth::new_secret;

const HEADER: &str = "mcp-session-id";
const FORMS: &str = "forms";

/// It ends in a secret, so one client cannot name another's calls.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SessionId(HeaderValue);

#[derive(Debug, Default, PartialEq)]
pub struct ClientTraits {
    pub shows_forms: bool,
    pub chat_client: Option<ChatClient>,
    pub session: Option<SessionId>,
}

impl ClientTraits {
    /// Takes a session id of ours out of the headers.
    pub fn take(headers: &mut HeaderMap) -> Self {
        let id = headers.get(HEADER).and_then(|id| id.to_str().ok());
        let Some((words, _)) = id.and_then(|id| id.rsplit_once('-')) else {
            return Self::default();
        };
        let mut traits = Self {
            shows_forms: words.split('-').any(|word| word == FORMS),
            chat_client: words.split('-').take(2).find_map(ChatClient::named),
            session: None,
        };
        if traits != Self::default() {
            traits.session = headers.remove(HEADER).map(SessionId);
        }
        traits
    }
}

/// The headers to add to the answer to this body.
pub fn session_for(body: &[u8]) -> HeaderMap {
    let mut headers = HeaderMap::new();
    let names_it = |text: &str| text.contains("\"initialize\"");
    if body.len() > SMALL_BYTES || !str::from_utf8(body).is_ok_and(names_it) {
        return headers;
    }
    let message: Value = serde_json::from_slice(body).unwrap_or_default();
    let params = &message["params"];
    let forms = shows_forms(&params["capabilities"]).then_some(FORMS);
    let client = params["clientInfo"]["name"].as_str().and_then(ChatClient::named);
    let words: Vec<_> = forms.into_iter().chain(client.map(ChatClient::name)).collect();
    if message["method"] == "initialize"
        && !words.is_empty()
        && let Ok(id) = HeaderValue::try_from(format!("{}-{}", words.join("-"), new_secret()))
    {
        headers.insert(HEADER, id);
    }
    headers
}
