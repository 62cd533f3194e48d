//! What the page's buttons do. Each is the operation that the command line calls.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::location::{ConsoleLocation, ProjectPage};
use super::pages::{ServedProject, grant_key};
use crate::auth::Pairing;
use crate::auth::oauth::{Authority, GrantScope};
use crate::config::GrantFile;
use crate::engine::{Consent, Engine, Scene};
use crate::history::{Run, Span};
use crate::legible::plain;
use crate::refusal::Refusal;
use crate::share::Shares;
use crate::tasks::blocking;
use crate::thread::Services;

/// The fields of a form.
#[derive(Deserialize)]
#[serde(tag = "op", rename_all = "snake_case")]
pub enum ConsoleAction {
    Answer { id: String, verdict: Consent, reason: Option<String> },
    StopProcess { id: String },
    AllowSignIn { code: String, scope: GrantScope },
    RejectSignIn { id: String },
    Undo { project: String, id: String },
    Rewind { project: String, id: String },
    RevokeGrant { id: String },
    RevokeClient { id: String },
    RevokeBrowser { id: String },
}

#[derive(Serialize)]
pub struct ActionOutcome {
    notice: String,
    /// The page to show next.
    location: Option<String>,
}

pub async fn carry_out(
    engine: Arc<Engine>,
    shares: Arc<Shares>,
    action: ConsoleAction,
) -> Result<ActionOutcome, Refusal> {
    let services = engine.services.clone();
    Ok(match action {
        ConsoleAction::Answer { id, verdict, reason } => {
            engine.approve(&id, verdict, reason.as_deref()).await?;
            notice(match verdict {
                Consent::Once => "Allowed once.",
                Consent::Always => "Allowed from now on. You can revoke that under Access.",
                Consent::Reject => "Rejected.",
            })
        }
        ConsoleAction::StopProcess { id } => {
            engine.stop_process(&id).await?;
            notice("The process has stopped.")
        }
        ConsoleAction::AllowSignIn { code, scope } => {
            blocking(move || answer_sign_in(&services, &code, Some(scope))).await?
        }
        ConsoleAction::RejectSignIn { id } => {
            blocking(move || answer_sign_in(&services, &id, None)).await?
        }
        ConsoleAction::Undo { project, id } => {
            undo(services, shares.scene(), project, id, Span::Job).await?
        }
        ConsoleAction::Rewind { project, id } => {
            undo(services, shares.scene(), project, id, Span::Since).await?
        }
        ConsoleAction::RevokeGrant { id } => revoke(move || remove_grant(&services, &id)).await?,
        ConsoleAction::RevokeClient { id } => {
            revoke(move || Ok(Authority::new(services.store.clone()).revoke(Some(&id))?)).await?
        }
        ConsoleAction::RevokeBrowser { id } => {
            revoke(move || Pairing::new(&services.store).revoke(Some(&id))).await?
        }
    })
}

fn notice(text: &str) -> ActionOutcome {
    ActionOutcome { notice: plain(text), location: None }
}

fn answer_sign_in(
    services: &Services,
    typed: &str,
    limit: Option<GrantScope>,
) -> Result<ActionOutcome> {
    let answered = Authority::new(services.store.clone()).answer(typed, limit)?;
    let advice = "no such sign-in is waiting; type the code that its page shows";
    let terms = answered.context(advice)?.terms;
    Ok(match limit {
        Some(_) => notice(&format!("{} may now {}.", terms.client_name, terms.scope.meaning())),
        None => notice("Rejected."),
    })
}

async fn undo(
    services: Arc<Services>,
    scene: Scene,
    key: String,
    id: String,
    span: Span,
) -> Result<ActionOutcome> {
    services.recorder.catch_up().await;
    blocking(move || {
        let project = ServedProject::find(&services, &scene, &key)?;
        let reverted = project.history.undo(Some(&id), span, Run::Apply)?;
        let page = |id: String| ConsoleLocation::Within(ProjectPage::Job, &key, &id).to_string();
        Ok(ActionOutcome { location: reverted.job_id.map(page), ..notice("Undone.") })
    })
    .await
}

fn remove_grant(services: &Services, key: &str) -> Result<bool> {
    let file = GrantFile::in_state(&services.settings.paths.state);
    let found = file.read()?.into_iter().find(|stored| grant_key(stored) == key);
    found.map_or(Ok(false), |stored| file.remove(&stored))
}

/// `remove` says whether it was there.
async fn revoke(remove: impl FnOnce() -> Result<bool> + Send + 'static) -> Result<ActionOutcome> {
    ensure!(blocking(remove).await?, "that has been revoked already");
    Ok(notice("Revoked."))
}
