//! Knows a chat client by whatever a call says of its sender.

use axum::http::header::USER_AGENT;
use axum::http::request::Parts;
use rmcp::RoleServer;
use rmcp::service::RequestContext;

/// A client that shows our replies to a model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChatClient {
    ChatGpt,
    Claude,
    Codex,
    Cursor,
    Gemini,
    Notion,
    OpenCode,
    VsCode,
}

/// Each name with its [`COMMON_WORDS`] left out. A client's first is the one that we write.
const NAMES: [(&str, ChatClient); 14] = [
    ("chatgpt", ChatClient::ChatGpt),
    ("openai", ChatClient::ChatGpt),
    ("claude", ChatClient::Claude),
    ("anthropic", ChatClient::Claude),
    ("anthropic claudeai", ChatClient::Claude),
    ("codex", ChatClient::Codex),
    ("cursor", ChatClient::Cursor),
    ("cursor vscode", ChatClient::Cursor),
    ("gemini", ChatClient::Gemini),
    ("notion", ChatClient::Notion),
    ("opencode", ChatClient::OpenCode),
    ("vscode", ChatClient::VsCode),
    ("visual studio", ChatClient::VsCode),
    ("vs", ChatClient::VsCode),
];
/// Any other word makes it the name of a program, such as `notion-sync`, which text would break.
const COMMON_WORDS: [&str; 14] = [
    "agent",
    "ai",
    "app",
    "cli",
    "client",
    "code",
    "connector",
    "desktop",
    "exec",
    "insiders",
    "mcp",
    "rs",
    "tui",
    "user",
];
/// How the keys that a client adds to `_meta` begin.
const META_PREFIXES: [(&str, ChatClient); 4] = [
    ("x-codex-", ChatClient::Codex),
    ("claudecode/", ChatClient::Claude),
    ("openai/", ChatClient::ChatGpt),
    ("vscode.", ChatClient::VsCode),
];
const LONGEST_NAME: usize = 512;

impl ChatClient {
    /// HTTP's own evidence, a session id or the OAuth client's name, comes as an extension.
    pub fn of(context: &RequestContext<RoleServer>) -> Option<Self> {
        let parts = context.extensions.get::<Parts>();
        let by_meta = || {
            let is_used = |prefix: &str| context.meta.keys().any(|key| key.starts_with(prefix));
            META_PREFIXES.iter().find(|(prefix, _)| is_used(prefix)).map(|(_, client)| *client)
        };
        let by_agent = || Self::named(parts?.headers.get(USER_AGENT)?.to_str().ok()?);
        let by_info = context.client_info().and_then(|info| Self::named(&info.name));
        by_info.or_else(|| parts?.extensions.get().copied()).or_else(by_meta).or_else(by_agent)
    }

    /// From a name such as `Claude Code (work)` or `codex-mcp-client/0.177.4`.
    pub fn named(name: &str) -> Option<Self> {
        let name = name[..name.floor_char_boundary(LONGEST_NAME)].to_ascii_lowercase();
        let product = name.split('(').next()?;
        let words = product.split(|character: char| !character.is_alphanumeric());
        let is_version = |word: &str| word.trim_start_matches('v').starts_with(char::is_numeric);
        let words = words.take_while(|word| !is_version(word));
        let own: Vec<_> =
            words.filter(|word| !word.is_empty() && !COMMON_WORDS.contains(word)).collect();
        let own = own.join(" ");
        NAMES.iter().find(|(known, _)| *known == own).map(|(_, client)| *client)
    }

    /// One word, which `named` knows.
    pub fn name(self) -> &'static str {
        NAMES.iter().find(|(_, client)| *client == self).map_or("", |(name, _)| name)
    }

    /// The most bytes of a result that it shows the model whole, less room for what it adds.
    pub fn page_bytes(self) -> usize {
        match self {
            Self::Codex | Self::Gemini => 39_000,
            Self::OpenCode => 50_000,
            _ => usize::MAX,
        }
    }

    /// Likewise for lines. OpenCode shows 2,000.
    pub fn page_lines(self) -> Option<usize> {
        (self == Self::OpenCode).then_some(1750)
    }
}

/// Codex shows only 12,000 bytes to a model that is not in its catalog, which begins at GPT-5.5.
pub fn page_bytes_for_model(context: &RequestContext<RoleServer>) -> usize {
    let turn = context.meta.get("x-codex-turn-metadata");
    let Some(model) = turn.and_then(|turn| turn["model"].as_str()) else { return usize::MAX };
    let version = model.strip_prefix("gpt-").and_then(|rest| rest.split('-').next()?.parse().ok());
    if version.is_some_and(|version: f64| version >= 5.5) { usize::MAX } else { 11_500 }
}
