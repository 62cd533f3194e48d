//! Each way that a back end can fail, with its cause and the user's next step.

/// Details come from the back end, cut short and with secrets removed.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Failure {
    #[error("You are not logged in to Notion. Run `notioncode login`.")]
    NotLoggedIn,
    #[error(
        "Notion no longer accepts your token: it has expired or was revoked. Run `notioncode \
         login` with a new one."
    )]
    CredentialExpired,
    #[error(
        "Notion needs a public URL at which to reach your tools. Install cloudflared, tailscale \
         or ngrok, which notioncode then starts for you. Or start a tunnel of your own to its port \
         (8787 by default), and give `notioncode login` its address."
    )]
    NoPublicUrl,
    #[error("{0}")]
    Settings(String),
    #[error("Your Notion AI allowance is used up{}. Wait for it to renew, or ask a workspace \
        owner for more.",
        .used.map(|(current, total)| format!(" ({current} of {total})")).unwrap_or_default())]
    Quota { used: Option<(u64, u64)> },
    #[error(
        "This Notion workspace does not allow custom MCP servers. It needs a Business or \
         Enterprise plan, and an admin must enable them under Settings, Notion AI, AI \
         connectors."
    )]
    CustomMcpDisabled,
    #[error(
        "Notion could not use {url}: {detail}. Check that your tunnel is running and forwards to \
         `/mcp`."
    )]
    PublicUrlUnreachable { url: String, detail: String },
    #[error(
        "Notion refuses this client, network or account ({detail}). notioncode does not pose as \
         a browser. To use the official API, run `notioncode login` with a personal access \
         token."
    )]
    ClientRefused { detail: String },
    #[error(
        "Notion is still working on an earlier message in this conversation, and did not take \
         this one. Wait for it or stop it in Notion, then send yours again."
    )]
    Busy,
    #[error(
        "Notion paused to ask for your confirmation{}. Answer it in this chat in Notion, then \
         send a message to carry on.",
        .about.as_ref().map(|about| format!(" ({about})")).unwrap_or_default())]
    ConfirmationNeeded { about: Option<String> },
    #[error("Notion stopped at its limit of steps for one turn. Send \"continue\" to carry on.")]
    StepLimit,
    #[error(
        "The turn stopped before Notion finished its answer. Check what was changed, then send a \
         message to carry on."
    )]
    StoppedEarly,
    #[error("Notion did not receive the message, and nothing ran. Send it again.")]
    NotReceived,
    #[error(
        "This conversation was deleted in Notion, or can take no more messages. Send a \
         message to carry on in a new one."
    )]
    ConversationGone,
    #[error(
        "That turn belongs to another Notion workspace or kind of login. Send a message to carry \
         on in a new conversation."
    )]
    OtherAccount,
    #[error(
        "Notion does not let this account read its {record}. Run `notioncode login` and pick the \
         right workspace."
    )]
    Unreadable { record: String },
    #[error("Cannot use the model `{model}`: {reason}. `notioncode models` lists your choices.")]
    Model { model: String, reason: String },
    #[error("Cannot attach `{name}`: {reason}. Remove or replace it, then send the message again.")]
    Attachment { name: String, reason: String },
    #[error("Notion is limiting this account's requests. Wait {} and send the message again.",
        .seconds.map_or("a minute".to_owned(), |seconds| format!("{seconds} s")))]
    RateLimited { seconds: Option<u64> },
    #[error("Cannot connect to Notion: {detail}. Check your network and proxy settings.")]
    Offline { detail: String },
    #[error("Notion gave no usable answer: {detail}. Wait a moment and repeat the request.")]
    Unavailable { detail: String },
    #[error(
        "Notion rejected the request with HTTP {status}: {detail}. Run `notioncode doctor \
         --notion`."
    )]
    Rejected { status: u16, detail: String },
    #[error(
        "Notion ended the turn with an error: {detail}. If every turn ends so, Notion may be \
         refusing this client: run `notioncode doctor --notion`."
    )]
    Inference { detail: String },
    #[error(
        "Notion's reply is over the limit of {limit}. Read it in Notion, or ask for less at once."
    )]
    TooLarge { limit: &'static str },
}
