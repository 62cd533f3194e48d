//! HTTP as both back ends use it: bounded, without redirects, and with no secret in an error.

use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt};
use reqwest::header::{HeaderValue, RETRY_AFTER};
use reqwest::{Client, RequestBuilder, Response};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use tokio_util::codec::{AnyDelimiterCodec, AnyDelimiterCodecError, FramedRead};
use tokio_util::io::StreamReader;
use url::Url;

use super::Lenient;
use super::retry::Retry;
use crate::chat::{Ending, Failure};
use crate::config::NotionSettings;
use crate::tasks::blocking_if_large;

pub const MAX_LINE_BYTES: usize = 16 << 20;
pub const LINE_TOO_LONG: Failure = Failure::TooLarge { limit: "16 MiB for one line" };
/// What one turn may hold in memory, and the size of one JSON reply.
pub const MAX_REPLY_BYTES: usize = 64 << 20;
pub const REPLY_TOO_LARGE: Failure = Failure::TooLarge { limit: "64 MiB" };
const MAX_DETAIL_CHARACTERS: usize = 300;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// A connection that died without closing would hang a turn. Giving up on it is safe, since the
/// turn is then read back.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(300);
const READ_TIMEOUT: Duration = Duration::from_secs(30);
/// Covers uploads, and the calls during which Notion contacts our MCP server.
const WRITE_TIMEOUT: Duration = Duration::from_secs(90);

#[derive(Clone)]
pub struct Http {
    pub client: Client,
    /// How long a message may take to show in its conversation before it counts as not received.
    pub arrival: Duration,
    base: Url,
    secret: SecretString,
    other_secret: Option<SecretString>,
}

impl Http {
    pub fn new(
        settings: &NotionSettings,
        default_base: &str,
        secret: SecretString,
    ) -> Result<Self, Failure> {
        let base = settings
            .api_base
            .as_deref()
            .map(str::trim)
            .filter(|base| !base.is_empty())
            .unwrap_or(default_base);
        let is_safe = |url: &Url| url.scheme() == "https" || is_loopback(url);
        let Some(base) = Url::parse(base).ok().filter(is_safe) else {
            let advice =
                "NOTION_API_BASE must be an HTTPS URL, or HTTP on loopback. Correct or unset it.";
            return Err(Failure::Settings(advice.into()));
        };
        let builder = Client::builder()
            .user_agent(concat!("notioncode/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(SILENCE_TIMEOUT);
        // A proxy would see a plain HTTP request, credential and all.
        let builder = if is_loopback(&base) { builder.no_proxy() } else { builder };
        let client =
            builder.build().map_err(|error| Failure::Offline { detail: root_cause(error) })?;
        Ok(Self { client, arrival: settings.arrival, base, secret, other_secret: None })
    }

    /// For a call that carries a second secret, which an error could quote.
    pub fn hiding(&self, secret: &SecretString) -> Self {
        Self { other_secret: Some(secret.clone()), ..self.clone() }
    }

    /// Each segment is escaped, so an id from a reply cannot lead elsewhere.
    pub fn url(&self, segments: &[&str]) -> Url {
        let mut url = self.base.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(segments);
        }
        url
    }

    /// Whether a file may go to a URL that Notion named.
    pub fn may_upload_to(&self, url: &Url) -> bool {
        url.scheme() == "https" || (is_loopback(&self.base) && is_loopback(url))
    }

    pub fn secret_header(&self, prefix: &str) -> HeaderValue {
        let mut value = HeaderValue::try_from(format!("{prefix}{}", self.secret.expose_secret()))
            .expect("`Credential::parse` admits only visible ASCII");
        value.set_sensitive(true);
        value
    }

    /// Sends once, and gives a successful response.
    pub async fn open(&self, request: RequestBuilder) -> Result<Response, Failure> {
        let response = request.send().await.map_err(transport_failure)?;
        if response.status().is_success() {
            Ok(response)
        } else {
            Err(self.refusal(response).await)
        }
    }

    /// A call that changes something, made once.
    pub async fn write(&self, request: RequestBuilder) -> Result<Value, Failure> {
        json_body(self.open(request.timeout(WRITE_TIMEOUT)).await?).await
    }

    /// A call that changes nothing, repeated after a passing fault.
    pub async fn read(
        &self,
        retry: Retry,
        request: impl Fn() -> RequestBuilder,
    ) -> Result<Value, Failure> {
        let call = || async { json_body(self.open(request().timeout(READ_TIMEOUT)).await?).await };
        retry.run(call).await
    }

    async fn refusal(&self, response: Response) -> Failure {
        let status = response.status();
        let seconds = response
            .headers()
            .get(RETRY_AFTER)
            .and_then(|value| value.to_str().ok()?.trim().parse().ok());
        let body = json_body(response).await.unwrap_or_default();
        let said = [body["debugMessage"].text(), body["message"].text()].join(" ");
        let detail = self.detail(if said.trim().is_empty() {
            status.canonical_reason().unwrap_or("no reason")
        } else {
            &said
        });
        match status.as_u16() {
            401 => Failure::CredentialExpired,
            403 if said.contains("MCP servers are disabled") => Failure::CustomMcpDisabled,
            403 if body.is_null() => {
                Failure::ClientRefused { detail: "it answered with a challenge page".into() }
            }
            429 if body["additional_data"]["rate_limit_reason"] == "public_api_request_blocked" => {
                Failure::Rejected { status: 429, detail }
            }
            429 | 529 => Failure::RateLimited { seconds },
            status @ 500.. => Failure::Unavailable { detail: format!("HTTP {status}, {detail}") },
            status => Failure::Rejected { status, detail },
        }
    }

    /// Notion's own words, fit for an error message: one short line without the credential.
    pub fn detail(&self, said: &str) -> String {
        let said = self
            .other_secret
            .iter()
            .chain([&self.secret])
            .fold(said.to_owned(), |said, secret| redact(&said, secret));
        let printable =
            said.chars().map(|character| if character.is_control() { ' ' } else { character });
        printable
            .take(MAX_DETAIL_CHARACTERS)
            .collect::<String>()
            .trim()
            .trim_end_matches('.')
            .to_owned()
    }
}

/// A server may quote a secret as it was sent, or percent-decoded.
fn redact(text: &str, secret: &SecretString) -> String {
    let decoded = percent_encoding::percent_decode_str(secret.expose_secret()).decode_utf8_lossy();
    text.replace(secret.expose_secret(), "[secret]").replace(&*decoded, "[secret]")
}

/// The ending of a send that got no stream, or `None` if the message may have been taken all the
/// same.
pub fn refused_send(failure: Failure) -> Option<Ending> {
    match failure {
        Failure::Unavailable { .. } => None,
        failure => Some(Ending::NotSent(failure)),
    }
}

/// Splits on `\n` alone and before decoding, so a chunk may end inside a character. The last line
/// needs no newline.
pub fn lines<Cause>(
    chunks: impl Stream<Item = Result<Bytes, Cause>>,
) -> impl Stream<Item = Result<Bytes, Failure>> {
    let reader = StreamReader::new(
        chunks.map_err(|_| std::io::Error::from(std::io::ErrorKind::ConnectionAborted)),
    );
    let codec = AnyDelimiterCodec::new_with_max_length(b"\n".into(), Vec::new(), MAX_LINE_BYTES);
    FramedRead::new(reader, codec).map_err(|error| match error {
        AnyDelimiterCodecError::MaxChunkLengthExceeded => LINE_TOO_LONG,
        AnyDelimiterCodecError::Io(_) => {
            Failure::Unavailable { detail: "the stream broke off".into() }
        }
    })
}

/// Paces a poll: quick at first, then every few seconds.
pub struct Poll {
    since: Instant,
}

impl Poll {
    pub fn start() -> Self {
        Self { since: Instant::now() }
    }

    pub fn is_past(&self, limit: Duration) -> bool {
        self.since.elapsed() > limit
    }

    pub async fn pause(&self) {
        tokio::time::sleep(
            self.since.elapsed().clamp(Duration::from_millis(200), Duration::from_secs(3)),
        )
        .await;
    }
}

async fn json_body(response: Response) -> Result<Value, Failure> {
    let mut chunks = response.bytes_stream();
    let mut body = Vec::new();
    while let Some(chunk) = chunks.next().await {
        body.extend_from_slice(&chunk.map_err(transport_failure)?);
        if body.len() > MAX_REPLY_BYTES {
            return Err(REPLY_TOO_LARGE);
        }
    }
    if body.is_empty() {
        return Ok(Value::Null);
    }
    let parsed = blocking_if_large(body.len(), move || serde_json::from_slice(&body)).await;
    parsed.map_err(|_| Failure::Unavailable { detail: "its reply is not JSON".into() })
}

fn transport_failure(error: reqwest::Error) -> Failure {
    let never_left = error.is_connect() || error.is_builder();
    let detail = root_cause(error);
    if never_left { Failure::Offline { detail } } else { Failure::Unavailable { detail } }
}

/// Leaves out the URL, since an upload's is signed.
fn root_cause(error: reqwest::Error) -> String {
    anyhow::Error::new(error.without_url()).root_cause().to_string()
}

fn is_loopback(url: &Url) -> bool {
    url.scheme() == "http" && url.host().is_some_and(|host| crate::config::is_loopback(&host))
}
