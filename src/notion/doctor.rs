//! The live check behind `doctor --notion`.

use std::time::Duration;

use tokio::sync::mpsc;

use super::{Account, AccountLogins};
use crate::chat::{
    Backend, Ending, Failure, LoggedIn, Logins, McpConnection, McpServer, ModelChoice, Preferences,
    Registrations, Update, UserMessage,
};
use crate::config::NotionSettings;

const TEST_MESSAGE: &str =
    "This is a connection test from notioncode. Use no tools. Reply with the one word: ready";
const TEST_TURN_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Debug)]
pub struct Diagnosis {
    pub name: &'static str,
    /// What was found, or the failure with its remedy.
    pub outcome: Result<String, String>,
}

/// Checks the login, the models, the connection to a running `server`, and one short turn, which
/// spends AI allowance.
pub async fn diagnose(
    settings: &NotionSettings,
    server: Option<(&McpServer, &Registrations)>,
) -> Vec<Diagnosis> {
    let login = async {
        let login = super::check_login(settings, &Account::load(settings)?.credential).await?;
        Ok::<_, Failure>((login, logged_in(settings)?))
    };
    let (profile, login) = match login.await {
        Ok(found) => found,
        Err(failure) => return vec![Diagnosis { name: "login", outcome: Err(explain(failure)) }],
    };
    let mut checks = vec![Diagnosis { name: "login", outcome: Ok(profile.user_name) }];
    let backend = &login.backend;
    let models = backend.models(false).await;
    let found =
        format!("{} to choose from; the default is {}", models.models.len(), models.default_name);
    checks.push(Diagnosis {
        name: "models",
        outcome: models.fallback.map_or(Ok(found), |failure| Err(explain(failure))),
    });
    if let Some((server, registrations)) = server {
        let outcome = diagnose_connection(settings, server, registrations).await;
        checks.push(Diagnosis { name: "connection", outcome });
    }
    let outcome = test_turn(&**backend).await.map_err(explain);
    checks.push(Diagnosis { name: "chat", outcome });
    checks
}

/// Does what a turn would. With an access token that only looks.
pub async fn diagnose_connection(
    settings: &NotionSettings,
    server: &McpServer,
    registrations: &Registrations,
) -> Result<String, String> {
    let login = logged_in(settings).map_err(explain)?;
    let connect = async {
        let reports = registrations.retire(&*login.backend, Some(&server.public_url)).await?;
        anyhow::Ok((registrations.ensure(&login, server).await?, reports))
    };
    let explained =
        |error: anyhow::Error| error.downcast().map_or_else(|it| format!("{it:#}"), explain);
    let (connection, reports) = connect.await.map_err(explained)?;
    let with_reports = |text: String| [&[text], &*reports].concat().join("\n");
    match connection {
        McpConnection::Ready { name, .. } => Ok(with_reports(name)),
        McpConnection::Manual { instructions, .. } => Err(with_reports(instructions)),
    }
}

fn logged_in(settings: &NotionSettings) -> Result<LoggedIn, Failure> {
    AccountLogins::new(settings.clone()).current(&Preferences::default())
}

/// Elsewhere these two failures send the user to this very check.
fn explain(failure: Failure) -> String {
    let cause = match failure {
        Failure::Rejected { status, detail } => {
            format!("Notion rejected the request with HTTP {status}: {detail}")
        }
        Failure::Inference { detail } => format!("Notion ended the turn with an error: {detail}"),
        failure => return failure.to_string(),
    };
    format!(
        "{cause}. Notion may have changed its API, or refuse this client: upgrade notioncode, or \
         log in with the other kind of token."
    )
}

async fn test_turn(backend: &dyn Backend) -> Result<String, Failure> {
    let ticket = backend.prepare(None, &ModelChoice::default()).await?;
    let (updates, mut inbox) = mpsc::channel(16);
    let send = async {
        // Moved in, so that the channel closes when the turn ends.
        let updates = updates;
        let message = UserMessage { text: TEST_MESSAGE.into(), attachments: Vec::new() };
        tokio::time::timeout(TEST_TURN_TIMEOUT, backend.send(&ticket, &message, &updates)).await
    };
    let listen = async {
        let mut found = "Notion answered".to_owned();
        while let Some(update) = inbox.recv().await {
            if let Update::Model { ran, instead_of } = update {
                let substitution =
                    instead_of.map(|asked| format!(" in place of {asked}")).unwrap_or_default();
                found = format!("Notion answered with {ran}{substitution}");
            }
        }
        found
    };
    match tokio::join!(send, listen) {
        (Ok(Ending::Completed), found) => Ok(found),
        (Ok(Ending::Failed(failure) | Ending::NotSent(failure) | Ending::Unknown(failure)), _) => {
            Err(failure)
        }
        (Err(_), _) => {
            backend.stop(&ticket).await?;
            Err(Failure::Unavailable { detail: "a one-word turn took over two minutes".into() })
        }
    }
}
