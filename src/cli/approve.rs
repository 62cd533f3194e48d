//! `notioncode approve`

use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};

use super::clients::sign_ins;
use super::prompter::{Prompter, answer, show};
use super::terminal::{say, say_json};
use crate::auth::oauth::{Authority, GrantScope};
use crate::control::Client;
use crate::engine::{Consent, Pending};
use crate::store::Store;

/// A server that is suspended must not hide the others' requests.
const PATIENCE: Duration = Duration::from_secs(3);

/// Show the permission requests of every running server and the OAuth sign-ins, and answer them
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  notioncode approve --watch\n  notioncode approve per_0123 \
        --reject\n  notioncode approve BCDF-GHJK --read-only")]
pub struct Approve {
    /// Answer this one instead of asking: a request's id, its job's, or the code on a sign-in's
    /// page
    id: Option<String>,
    /// Reject it instead of allowing it
    #[arg(long, requires = "id")]
    reject: bool,
    /// With --reject: what the model is told
    #[arg(long, requires = "reject", value_name = "TEXT")]
    reason: Option<String>,
    /// Allow it, and its like in this project from now on
    #[arg(long, requires = "id", conflicts_with_all = ["reject", "read_only", "reason"])]
    always: bool,
    /// Grant a sign-in no more than tools:read
    #[arg(long, conflicts_with_all = ["reject", "json"])]
    read_only: bool,
    /// Keep waiting for new requests
    #[arg(long, conflicts_with_all = ["id", "json"])]
    watch: bool,
    /// List the requests as JSON
    #[arg(long, conflicts_with = "id")]
    json: bool,
}

impl Approve {
    pub async fn run(self) -> Result<()> {
        let state = super::settings()?.paths.state;
        let store = Store::open(&state);
        let authority = || match &store {
            Ok(store) => Ok(Authority::new(store.clone())),
            Err(error) => Err(anyhow!("{error:#}")),
        };
        // A damaged database is one reason for a request, so it must not stand in the way of one.
        let waiting_sign_ins = || authority().and_then(|it| Ok(it.waiting()?)).unwrap_or_default();
        let limit = (!self.reject).then_some(if self.read_only {
            GrantScope::Read
        } else {
            GrantScope::Execute
        });
        let mut waiting = find(&state, self.watch).await?;
        let mut signing_in = waiting_sign_ins();
        if self.json {
            let requests: Vec<_> = waiting.iter().map(|(_, pending)| pending).collect();
            let sign_ins: Vec<_> = signing_in.iter().map(sign_ins::to_json).collect();
            return Ok(say_json(&serde_json::json!({"requests": requests, "sign_ins": sign_ins}))?);
        }
        if let Some(id) = self.id.as_deref().map(str::trim) {
            let found = waiting
                .iter()
                .find(|(_, pending)| *pending.request.id == *id || *pending.job_id == *id);
            let Some((client, pending)) = found else {
                ensure!(!self.always, "no request has that id; `notioncode approve` lists them");
                return sign_ins::answer(&authority()?, id, limit);
            };
            ensure!(
                !self.read_only,
                "--read-only is for a sign-in's code; leave it out, or use --reject"
            );
            show(pending)?;
            let verdict = match (self.reject, self.always) {
                (true, _) => Consent::Reject,
                (_, true) => Consent::Always,
                _ => Consent::Once,
            };
            return answer(client, pending, verdict, self.reason).await;
        }
        if waiting.is_empty() && signing_in.is_empty() {
            say(if self.watch {
                "Waiting for requests. Press Ctrl-C to stop."
            } else {
                "No request is waiting."
            })?;
        }
        let mut prompter = Prompter::open();
        loop {
            for (client, pending) in &waiting {
                prompter.review(client, pending).await?;
            }
            let wants_code = prompter.offer(&signing_in)?;
            if !self.watch && !wants_code {
                return Ok(());
            }
            if let Some(line) = prompter.pause(wants_code).await {
                let answered = if line.trim().is_empty() {
                    Ok(())
                } else {
                    sign_ins::answer(&authority()?, &line, limit)
                };
                if !self.watch {
                    return answered;
                }
                if let Err(error) = answered {
                    say(format!("Not answered: {error}."))?;
                }
            }
            waiting = find(&state, self.watch).await?;
            signing_in = waiting_sign_ins();
        }
    }
}

async fn find(state: &Path, watching: bool) -> Result<Vec<(Client, Pending)>> {
    let mut waiting = Vec::new();
    for client in Client::all(state)? {
        let answer = tokio::time::timeout(PATIENCE, client.approvals(watching)).await;
        match answer.context("it does not answer").flatten() {
            Ok(requests) => {
                waiting.extend(requests.into_iter().map(|pending| (client.clone(), pending)))
            }
            Err(error) => writeln!(
                io::stderr(),
                "notioncode: skipping the server with pid {}: {error}",
                client.address.pid
            )?,
        }
    }
    Ok(waiting)
}
