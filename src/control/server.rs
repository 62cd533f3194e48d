//! Serves `/control`, on a loopback port of its own so that no tunnel can reach it.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use futures_util::StreamExt;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::timeout;
use url::Url;

use super::{
    Address, ConsoleLinks, ControlRequest, DaemonIdentity, PROTOCOL, ServerStatus, Sharing,
    Unshared,
};
use crate::auth::{Bearer, LINK_MINUTES, Pairing};
use crate::chat::{Chat, MAX_ATTACHMENT_MIB, start_turn};
use crate::config::{Approver, Drift, MAX_WAIT_SECONDS};
use crate::engine::Engine;
use crate::intake::{Bodies, Unread};
use crate::refusal::Refusal;
use crate::scope::{Id, Scope};
use crate::share::{ShareStatus, Shares};
use crate::tasks::{blocking, blocking_if_large};
use crate::tools::clip;
use crate::tunnel::{Tunnel, TunnelRequest};

struct ControlEndpoint {
    engine: Arc<Engine>,
    bearer: Bearer,
    bodies: Bodies,
    address: Address,
    identity: DaemonIdentity,
    chat: Arc<Chat>,
    tunnel: Arc<Tunnel>,
    shares: Arc<Shares>,
}

pub fn router(
    engine: Arc<Engine>,
    bearer: Bearer,
    address: Address,
    chat: Arc<Chat>,
    tunnel: Arc<Tunnel>,
    shares: Arc<Shares>,
) -> Router {
    let identity = DaemonIdentity::of(&engine.services.settings);
    let bodies = Bodies::new(engine.services.settings.limits.request_bytes);
    let control =
        ControlEndpoint { engine, bearer, bodies, address, identity, chat, tunnel, shares };
    Router::new().route("/control", post(serve)).with_state(Arc::new(control))
}

async fn serve(
    State(control): State<Arc<ControlEndpoint>>,
    request: axum::extract::Request,
) -> Response {
    let token = request
        .headers()
        .get(header::AUTHORIZATION)
        .and_then(|value| Bearer::offered(value.as_bytes()));
    if !token.is_some_and(|token| control.bearer.accepts(token)) {
        return refuse(
            StatusCode::UNAUTHORIZED,
            "send the token in <state>/control-token as a bearer",
        );
    }
    if request.headers().contains_key(header::ORIGIN) {
        return refuse(StatusCode::FORBIDDEN, "requests with an Origin header are refused");
    }
    let (parts, body) = request.into_parts();
    let received = match control.bodies.read(&parts, body).await {
        Ok(received) => received,
        Err(Unread::TooLarge(limit)) => {
            let error = format!(
                "the request is past the limit of {limit} bytes; a message takes at most \
                 {MAX_ATTACHMENT_MIB} MiB of attachments"
            );
            return refuse(StatusCode::PAYLOAD_TOO_LARGE, &error);
        }
        Err(reason) => return refuse(reason.status(), &reason.to_string()),
    };
    let body = received.bytes.clone();
    let outcome = match blocking_if_large(received.weight, move || parse(&body)).await {
        Ok(request) => control.carry_out(request).await,
        Err(refusal) => Err(refusal),
    };
    outcome.unwrap_or_else(|refusal| refuse(refusal.status(), &refusal.to_string()))
}

fn parse(body: &[u8]) -> Result<ControlRequest, Refusal> {
    let invalid = |error: serde_json::Error| {
        Refusal::Invalid(format!("bad request: {}", clip(&error.to_string(), 400)))
    };
    let mut body: Value = serde_json::from_slice(body).map_err(invalid)?;
    if let Some(fields) = body.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    if let Some(theirs) = body.get("protocol").filter(|theirs| **theirs != PROTOCOL) {
        return Err(Refusal::Conflict(format!(
            "the running server speaks control protocol {PROTOCOL}, not {theirs}; close what \
             uses it and run `notioncode stop` with the version that started it"
        )));
    }
    serde_json::from_value(body).map_err(invalid)
}

/// For an answer that holds jobs, whose inputs and diffs can be megabytes.
async fn large_answer(answer: impl Serialize + Send + 'static) -> Response {
    blocking(move || Json(answer).into_response()).await
}

fn refuse(status: StatusCode, error: &str) -> Response {
    (status, Json(json!({"error": error}))).into_response()
}

impl ControlEndpoint {
    async fn carry_out(&self, request: ControlRequest) -> Result<Response, Refusal> {
        let engine = &self.engine;
        let settings = &self.engine.services.settings;
        let answer = match request {
            ControlRequest::Status { memory } => json!(ServerStatus {
                protocol: PROTOCOL,
                address: self.address.clone(),
                identity: self.identity.clone(),
                public_url: engine.services.exposure.public_url(),
                oauth: engine.services.exposure.has_oauth(),
                tunnel: self.tunnel.state(),
                shares: self.shares.list(),
                sandbox: engine.services.level,
                settings: Some(self.drift().await),
                report: engine.report(memory).await,
            }),
            ControlRequest::Claim { owner_id, env_id, root, terms } => {
                engine.claim(owner_id, env_id, &root, terms).await?;
                let operator_only =
                    !engine.any_project(|project| project.approver == Approver::Client);
                json!({
                    "ok": true, "lease_seconds": settings.limits.lease.as_secs(),
                    "operator_only": operator_only,
                })
            }
            ControlRequest::Begin { owner_id, scope } => {
                engine.begin(&owner_id, scope, None)?;
                json!({"ok": true})
            }
            ControlRequest::End { owner_id, scope: Scope { env_id, thread_id, turn_id } } => {
                self.end(&owner_id, &env_id, &thread_id, Some(&turn_id)).await?
            }
            ControlRequest::Fence { owner_id, env_id, thread_id } => {
                self.end(&owner_id, &env_id, &thread_id, None).await?
            }
            ControlRequest::Events { owner_id, cursor, wait_seconds } => {
                let seconds = wait_seconds.unwrap_or_default();
                if !(0.0..=MAX_WAIT_SECONDS as f64).contains(&seconds) {
                    return Err(Refusal::Invalid(format!(
                        "wait_seconds must be from 0 to {MAX_WAIT_SECONDS}"
                    )));
                }
                let lease = engine.lease(&owner_id)?;
                let events = lease.events.after(cursor, Duration::from_secs_f64(seconds)).await;
                return Ok(large_answer(events).await);
            }
            ControlRequest::Hold { owner_id } => {
                let lease = engine.lease(&owner_id)?;
                let held = futures_util::stream::once(async move {
                    lease.events.closed().await;
                    drop(lease);
                    Ok::<_, Infallible>("\n")
                });
                let first = futures_util::stream::iter([Ok("\n")]);
                return Ok(Body::from_stream(first.chain(held)).into_response());
            }
            ControlRequest::Release { owner_id } => {
                engine.release(&owner_id).await?;
                json!({"ok": true})
            }
            ControlRequest::Shutdown { force } => {
                engine.shut_down(force)?;
                json!({"ok": true})
            }
            ControlRequest::Tunnel { program, env, root } => {
                let request = TunnelRequest::new(program, env, root.as_deref());
                let opening = self.tunnel.public_url(request);
                let opened = timeout(Duration::from_secs(MAX_WAIT_SECONDS), opening).await;
                let advice = "the tunnel is still starting; try again in a moment";
                let url = opened.map_err(|_| Refusal::Conflict(advice.to_owned()))??;
                json!({"public_url": url})
            }
            ControlRequest::Share(offer) => json!(self.sharing(self.shares.offer(offer).await?)),
            ControlRequest::Sharing { root } => {
                let advice = "this project is not shared";
                let status = self.shares.status(&root);
                json!(self.sharing(status.ok_or_else(|| Refusal::Unknown(advice.to_owned()))?))
            }
            ControlRequest::Unshare { root, only_if_left } => {
                json!(Unshared { worktrees: self.shares.withdraw(&root, only_if_left).await? })
            }
            ControlRequest::ChatModels { preferences } => {
                let models = self.chat.models(&preferences).await?;
                json!({"models": models})
            }
            ControlRequest::ChatTurn(request) => {
                let lines = start_turn(self.chat.clone(), request)?;
                let lines = Body::from_stream(lines.map(Ok::<_, Infallible>));
                return Ok(
                    ([(header::CONTENT_TYPE, "application/x-ndjson")], lines).into_response()
                );
            }
            ControlRequest::ChatReport(report) => {
                self.chat.report(report).await?;
                json!({"ok": true})
            }
            ControlRequest::Approvals { watching } => {
                if watching {
                    engine.services.watchers.note_look();
                }
                let answer = HashMap::from([("requests", engine.pending())]);
                return Ok(large_answer(answer).await);
            }
            ControlRequest::Approve { permission_id, reply, reason } => {
                engine.approve(&permission_id, reply, reason.as_deref()).await?;
                json!({"ok": true})
            }
            ControlRequest::StopProcess { process_id } => {
                engine.stop_process(&process_id).await?;
                json!({"ok": true})
            }
            ControlRequest::ConsoleLinks => json!(self.console_links().await?),
        };
        Ok(Json(answer).into_response())
    }

    async fn console_links(&self) -> Result<ConsoleLinks, Refusal> {
        let services = &self.engine.services;
        let advice = "a server on stdio has no console; use `notioncode approve`";
        let local = services.local_console.get().cloned();
        let local = local.ok_or_else(|| Refusal::Conflict(advice.to_owned()))?;
        let public = services.console_url().filter(|url| *url != local);
        let pairing = Pairing::new(&services.store);
        let with_code = move |mut url: Url| {
            url.set_fragment(Some(&format!("pair={}", pairing.mint()?)));
            Ok::<_, Refusal>(url)
        };
        blocking(move || {
            let public = public.map(&with_code).transpose()?;
            Ok(ConsoleLinks { public, local: with_code(local)?, minutes: LINK_MINUTES })
        })
        .await
    }

    fn sharing(&self, ShareStatus { name, root, env_id, keep, chats }: ShareStatus) -> Sharing {
        let env_ids = chats.into_iter().map(|chat| chat.env_id).chain([env_id]).collect();
        let names = self.shares.list().into_iter().map(|share| share.name);
        let others = names.filter(|other| *other != name).collect();
        Sharing { name, root, keep, env_ids, others, tunnel: self.tunnel.state() }
    }

    async fn drift(&self) -> Drift {
        let services = self.engine.services.clone();
        blocking(move || Drift::of(&services.settings)).await
    }

    async fn end(
        &self,
        owner_id: &Id,
        env_id: &Id,
        thread_id: &Id,
        turn_id: Option<&Id>,
    ) -> Result<Value, Refusal> {
        let _held = self.engine.lease(owner_id)?;
        let ended = self.engine.end(owner_id, env_id, thread_id, turn_id).await?;
        Ok(json!({"ok": true, "ended": ended}))
    }
}
