//! Serves `/control`, on a loopback port of its own so that no tunnel can reach it.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use futures_util::StreamExt;
use serde_json::{Value, json};

use super::{Address, Identity, PROTOCOL, Request, Status};
use crate::auth::Bearer;
use crate::chat::{Chat, MAX_ATTACHMENT_MIB};
use crate::config::{Approver, MAX_WAIT_SECONDS};
use crate::engine::Engine;
use crate::refusal::Refusal;
use crate::scope::{Id, Scope};
use crate::tools::clip;

struct Control {
    engine: Arc<Engine>,
    bearer: Bearer,
    address: Address,
    chat: Arc<Chat>,
}

pub fn router(engine: Arc<Engine>, bearer: Bearer, address: Address, chat: Arc<Chat>) -> Router {
    Router::new().route("/control", post(serve)).with_state(Arc::new(Control {
        engine,
        bearer,
        address,
        chat,
    }))
}

async fn serve(State(control): State<Arc<Control>>, request: axum::extract::Request) -> Response {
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
    let limit = control.engine.services.settings.limits.request_bytes;
    let Ok(body) = to_bytes(request.into_body(), limit).await else {
        let error = format!(
            "the request is past the limit of {limit} bytes; a message takes at most {MAX_ATTACHMENT_MIB} MiB of attachments"
        );
        return refuse(StatusCode::PAYLOAD_TOO_LARGE, &error);
    };
    let outcome = match parse(&body) {
        Ok(request) => control.carry_out(request).await,
        Err(refusal) => Err(refusal),
    };
    outcome.unwrap_or_else(|refusal| {
        let status = match refusal {
            Refusal::Invalid(_) => StatusCode::BAD_REQUEST,
            Refusal::Unknown(_) => StatusCode::NOT_FOUND,
            Refusal::Conflict(_) => StatusCode::CONFLICT,
            Refusal::Limit(_) => StatusCode::TOO_MANY_REQUESTS,
        };
        refuse(status, &refusal.to_string())
    })
}

fn parse(body: &[u8]) -> Result<Request, Refusal> {
    let invalid = |error: serde_json::Error| {
        Refusal::Invalid(format!("bad request: {}", clip(&error.to_string(), 400)))
    };
    let mut body: Value = serde_json::from_slice(body).map_err(invalid)?;
    if let Some(fields) = body.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    if let Some(theirs) = body.get("protocol").filter(|theirs| **theirs != PROTOCOL) {
        return Err(Refusal::Conflict(format!(
            "the running server speaks control protocol {PROTOCOL}, not {theirs}; close what uses it and run \
             `notioncode stop` with the version that started it"
        )));
    }
    serde_json::from_value(body).map_err(invalid)
}

fn refuse(status: StatusCode, error: &str) -> Response {
    (status, Json(json!({"error": error}))).into_response()
}

impl Control {
    async fn carry_out(&self, request: Request) -> Result<Response, Refusal> {
        let (engine, settings) = (&self.engine, &self.engine.services.settings);
        let answer = match request {
            Request::Status { memory } => json!(Status {
                protocol: PROTOCOL,
                address: self.address.clone(),
                identity: Identity::of(settings),
                sandbox: engine.services.level,
                report: engine.report(memory).await,
            }),
            Request::Claim { owner_id, env_id, root, terms } => {
                engine.claim(owner_id, env_id, &root, terms).await?;
                let operator_only = settings.approver == Approver::Operator;
                json!({"ok": true, "lease_seconds": settings.limits.lease.as_secs(), "operator_only": operator_only})
            }
            Request::Begin { owner_id, scope } => {
                engine.begin(&owner_id, scope, None).map(|()| json!({"ok": true}))?
            }
            Request::End { owner_id, scope: Scope { env_id, thread_id, turn_id } } => {
                self.end(&owner_id, &env_id, &thread_id, Some(&turn_id)).await?
            }
            Request::Fence { owner_id, env_id, thread_id } => {
                self.end(&owner_id, &env_id, &thread_id, None).await?
            }
            Request::Events { owner_id, cursor, wait_seconds } => {
                let seconds = wait_seconds.unwrap_or_default();
                if !(0.0..=MAX_WAIT_SECONDS as f64).contains(&seconds) {
                    return Err(Refusal::Invalid(format!(
                        "wait_seconds must be from 0 to {MAX_WAIT_SECONDS}"
                    )));
                }
                let lease = engine.lease(&owner_id)?;
                return Ok(Json(
                    lease.events.after(cursor, Duration::from_secs_f64(seconds)).await,
                )
                .into_response());
            }
            Request::Release { owner_id } => {
                engine.release(&owner_id).await.map(|()| json!({"ok": true}))?
            }
            Request::Shutdown { force } => engine.shut_down(force).map(|()| json!({"ok": true}))?,
            Request::ChatModels { preferences } => {
                json!({"models": self.chat.models(&preferences).await?})
            }
            Request::ChatTurn(request) => {
                let lines = Body::from_stream(self.chat.turn(request)?.map(Ok::<_, Infallible>));
                return Ok(
                    ([(header::CONTENT_TYPE, "application/x-ndjson")], lines).into_response()
                );
            }
            Request::Approvals => json!({"requests": engine.pending()}),
            Request::Approve { permission_id, reply } => {
                engine.approve(&permission_id, reply).map(|()| json!({"ok": true}))?
            }
        };
        Ok(Json(answer).into_response())
    }

    async fn end(
        &self,
        owner_id: &Id,
        env_id: &Id,
        thread_id: &Id,
        turn_id: Option<&Id>,
    ) -> Result<Value, Refusal> {
        let _held = self.engine.lease(owner_id)?;
        Ok(
            json!({"ok": true, "ended": self.engine.end(owner_id, env_id, thread_id, turn_id).await?}),
        )
    }
}
