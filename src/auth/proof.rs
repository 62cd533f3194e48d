//! Whether a public URL leads to our server, which must be known before anyone is told to send the
//! token there.

use std::time::Duration;

use anyhow::{Result, bail};
use reqwest::{Client, Response, StatusCode, redirect};
use url::Url;

use super::new_secret;
use crate::config::VERSION;
use crate::tasks::blocking;

/// A 401 answers the first header with the second, in a way that only this process can. If two URLs
/// give one answer to a fresh challenge, they reach one process, and no token had to be sent to
/// learn it.
pub const CHALLENGE_HEADER: &str = "notioncode-challenge";
pub const PROOF_HEADER: &str = "notioncode-proof";

/// A tunnel that swallows requests would otherwise hang the check.
const PATIENCE: Duration = Duration::from_secs(10);

/// The public URL gave this machine no answer. Others may still reach it: many routers cannot loop
/// back to their own address, and a new tunnel's name takes a while to resolve everywhere.
#[derive(Debug, thiserror::Error)]
#[error("{cause}; start the tunnel or proxy to {target}")]
pub struct NoAnswer {
    pub cause: String,
    target: String,
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct AnotherServer(String);

/// Fails, with the remedy, unless `public` reaches the server at `local`.
pub async fn check(public: &Url, local: &Url) -> Result<()> {
    let challenge = new_secret();
    let target = local.origin().ascii_serialization();
    let ours = ask(local, true, &challenge).await?;
    // The settings allow plain HTTP on loopback only.
    let theirs = ask(public, public.scheme() == "http", &challenge).await.map_err(|error| {
        let cause = format!("cannot reach {public}: {}", error.root_cause());
        NoAnswer { cause, target: target.clone() }
    })?;
    match (theirs.headers().get(PROOF_HEADER), theirs.status()) {
        (Some(proof), _) if Some(proof) == ours.headers().get(PROOF_HEADER) => Ok(()),
        (Some(_), _) => bail!(AnotherServer(format!(
            "{public} reaches another notioncode; point the tunnel or proxy at {target}"
        ))),
        (None, StatusCode::FORBIDDEN) => {
            bail!(
                "{public} answers 403; have the tunnel or proxy pass Host on, add no Origin, and \
                 ask for no login"
            )
        }
        (None, status) => bail!(
            "{public} answers {status}, and not as this server would; correct the public URL, or \
             point the tunnel or proxy at {target}"
        ),
    }
}

/// Sends no token, since it is not known yet who will answer.
async fn ask(url: &Url, is_local: bool, challenge: &str) -> Result<Response> {
    let mut builder = Client::builder()
        .redirect(redirect::Policy::none())
        .timeout(PATIENCE)
        .user_agent(format!("notioncode/{VERSION}"));
    if is_local {
        builder = builder.no_proxy().tls_certs_only([]);
    }
    // This reads the system's certificates.
    let client = blocking(|| builder.build()).await?;
    Ok(client.get(url.clone()).header(CHALLENGE_HEADER, challenge).send().await?)
}
