//! Judges the host of one hop of a `webfetch`.

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use super::context::JobContext;
use crate::linux::Network;
use crate::network::{Destination, Standing};
use crate::tasks::blocking;
use crate::thread::job::PermissionRequest;
use crate::thread::posting::Posting;
use crate::thread::sponsor::{NETWORK, is_restricted};

/// Returns once the worker may fetch `url`, and tells it whether that goes through the proxy.
/// `is_ruled` says that a rule of the operator's allows it.
pub async fn reach(
    context: &mut JobContext,
    Posting { confinement, .. }: &Posting,
    url: &str,
    is_ruled: bool,
) -> Result<Value> {
    if confinement.settings.network != Network::Ask {
        return Ok(false.into());
    }
    let destination = Destination::of_url(url).context("that is not a valid host name")?;
    let outfit = context.thread.outfit.clone();
    let has_gate = context.thread.services.gate().await.is_ok();
    if !is_ruled {
        let screen = outfit.sponsor.screen(confinement, &*outfit.home().await?, has_gate, None)?;
        let judged = destination.clone();
        match blocking(move || screen.egress.standing(&judged)).await {
            Standing::Open => {}
            Standing::NeedsPerson => {
                let reason =
                    format!("It is about to fetch from {destination}, which is not allowed.");
                let metadata = json!({"url": url, "reason": reason});
                let patterns = vec![destination.to_string()];
                context.ask_person(PermissionRequest::new(NETWORK, patterns, metadata)).await?;
            }
            closed => bail!(closed.refusal(&destination)),
        }
    }
    outfit.sponsor.give_pass(&context.job, &destination);
    Ok(is_restricted(confinement, has_gate).into())
}
