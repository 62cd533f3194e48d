//! The endpoints at which a client gets tokens and gives them up.

use axum::Json;
use axum::body::Bytes;
use axum::extract::Extension;
use axum::http::{HeaderMap, header};
use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;

use super::{Parameters, ProtectedResource, with_authority};
use crate::auth::oauth::{Authority, OauthClient, OauthError, Result, Tokens};

pub async fn issue(
    Extension(authority): Extension<Authority>,
    resource: ProtectedResource,
    headers: HeaderMap,
    body: Bytes,
) -> Result<Json<Tokens>> {
    let issue = move |authority: Authority| {
        let form = Parameters::parse(&body);
        let client = authenticate(&authority, &headers, &form)?;
        form.check_resource(&resource)?;
        match form.text("grant_type")? {
            "authorization_code" => {
                let code = form.text("code")?;
                let verifier = form.text("code_verifier")?;
                let advice = "The code_verifier must have 43 to 128 characters.";
                OauthError::unless((43..=128).contains(&verifier.len()), "invalid_grant", advice)?;
                authority.redeem(
                    &client,
                    &resource.audience,
                    code,
                    verifier,
                    form.optional("redirect_uri")?,
                )
            }
            "refresh_token" => {
                authority.refresh(&client, &resource.audience, form.text("refresh_token")?)
            }
            _ => Err(OauthError::new(
                "unsupported_grant_type",
                "Use authorization_code or refresh_token.",
            )),
        }
    };
    with_authority(&authority, issue).await.map(Json)
}

pub async fn revoke(
    Extension(authority): Extension<Authority>,
    _: ProtectedResource,
    headers: HeaderMap,
    body: Bytes,
) -> Result<()> {
    let revoke = move |authority: Authority| {
        let form = Parameters::parse(&body);
        let token = form
            .optional("token")?
            .ok_or(OauthError::new("invalid_request", "The token is missing."))?;
        let client = authenticate(&authority, &headers, &form)?;
        authority.revoke_token(&client, token)
    };
    with_authority(&authority, revoke).await
}

fn authenticate(
    authority: &Authority,
    headers: &HeaderMap,
    form: &Parameters,
) -> Result<OauthClient> {
    match basic_credentials(headers) {
        Some([id, secret]) => authority.client(&id)?.authenticate(&secret),
        None => {
            authority.client(form.text("client_id")?)?.authenticate(form.text("client_secret")?)
        }
    }
}

fn basic_credentials(headers: &HeaderMap) -> Option<[String; 2]> {
    let (scheme, encoded) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let pair = String::from_utf8(BASE64_STANDARD.decode(encoded.trim()).ok()?).ok()?;
    if !scheme.eq_ignore_ascii_case("basic") {
        return None;
    }
    let halves: [&str; 2] = pair.split_once(':')?.into();
    Some(halves.map(|half| percent_decode_str(half).decode_utf8_lossy().into_owned()))
}
