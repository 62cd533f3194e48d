//! The page that shows the owner a code. It has nothing to click, and only the owner's answer sends
//! the browser on: redirecting with an error would let any stranger use this server as an open
//! redirector.

use std::sync::LazyLock;

use axum::extract::{Extension, RawQuery};
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse, Redirect, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use html_escape::encode_text;
use sha2::{Digest, Sha256};

use super::{Parameters, ProtectedResource, describe, with_authority};
use crate::auth::oauth::{Authority, GrantScope, OauthError, SignInState, SignInTerms};

pub const WAIT: &str = "/authorize/wait";

const STYLE: &str = include_str!("page.css");
/// Reloading only once there is news lets the owner select the command meanwhile.
const SCRIPT: &str = "const poll = () => fetch(location.href, { redirect: 'manual' \
    }).then((answer) => (answer.ok ? setTimeout(poll, 1000) : location.reload()), () => \
    setTimeout(poll, 1000)); poll()";

static POLICY: LazyLock<String> = LazyLock::new(|| {
    let [style, script] =
        [STYLE, SCRIPT].map(|source| BASE64_STANDARD.encode(Sha256::digest(source)));
    format!(
        "default-src 'none'; style-src 'sha256-{style}'; script-src 'sha256-{script}'; \
         connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    )
});

pub async fn start(
    Extension(authority): Extension<Authority>,
    resource: ProtectedResource,
    RawQuery(query): RawQuery,
) -> Response {
    let open = move |authority: Authority| {
        let query = Parameters::parse(query.unwrap_or_default().as_bytes());
        let client = authority.client(query.text("client_id")?)?;
        let advice = "The response_type must be `code`.";
        OauthError::unless(
            query.text("response_type")? == "code",
            "unsupported_response_type",
            advice,
        )?;
        let challenge = query.text("code_challenge")?;
        let has_pkce = query.text("code_challenge_method")? == "S256" && challenge.len() == 43;
        OauthError::unless(has_pkce, "invalid_request", "The client must use PKCE with S256.")?;
        query.check_resource(&resource)?;
        let only = if let [only] = &*client.registration.redirect_uris { only } else { "" };
        let terms = SignInTerms {
            client_id: client.id.clone(),
            client_name: client.registration.name.clone(),
            redirect_uri: query.optional("redirect_uri")?.unwrap_or(only).to_owned(),
            scope: GrantScope::parse(query.text("scope")?),
            issuer: resource.issuer(),
            audience: resource.audience,
            challenge: challenge.to_owned(),
            state: query.optional("state")?.map(str::to_owned),
        };
        authority.open(&client, terms)
    };
    match with_authority(&authority, open).await {
        Ok(page) => redirect(&format!("{WAIT}?request={page}")),
        Err(error) => refusal(error),
    }
}

pub async fn wait(
    Extension(authority): Extension<Authority>,
    _: ProtectedResource,
    RawQuery(query): RawQuery,
) -> Response {
    let query = Parameters::parse(query.unwrap_or_default().as_bytes());
    match with_authority(&authority, move |authority| authority.progress(query.text("request")?))
        .await
    {
        Ok(SignInState::Waiting { terms, user_code }) => waiting(&terms, &user_code),
        Ok(SignInState::Answered(url)) => redirect(url.as_str()),
        Err(error) => refusal(error),
    }
}

fn redirect(to: &str) -> Response {
    ([(header::REFERRER_POLICY, "no-referrer")], Redirect::to(to)).into_response()
}

fn waiting(terms: &SignInTerms, code: &str) -> Response {
    let head = format!(
        "<script>{SCRIPT}</script><noscript><meta http-equiv=refresh content=3></noscript>"
    );
    let body = format!(
        "<h1>Connect a client to your code?</h1>
<dl>
<dt>It calls itself</dt><dd id=client>{name}</dd>
<dt>It wants to</dt><dd>{meaning}</dd>
<dt>Access goes to</dt><dd id=redirect>{redirect}</dd>
</dl>
<p>To allow it, type the code into <a href=/console target=_blank>your console</a>, or run this on
the machine where notioncode runs:</p>
<pre>notioncode approve <b id=code>{code}</b></pre>
<p class=warning>Go on only if you have just started this yourself. If someone \
            sent you this link, close the page.</p>
<p class=note>This page moves on by itself once you answer. Add <code>--read-only</code> to \
            allow only reading, or
<code>--reject</code> to refuse. The code lasts ten minutes.</p>",
        name = encode_text(&terms.client_name),
        meaning = terms.scope.meaning(),
        redirect = encode_text(&terms.redirect_uri),
    );
    page(StatusCode::OK, &head, &body)
}

fn refusal(error: OauthError) -> Response {
    let (status, code, message) = describe(error);
    page(
        status,
        "",
        &format!("<h1>Not connected</h1><p>{}</p><p class=note>{code}</p>", encode_text(message)),
    )
}

fn page(status: StatusCode, head: &str, body: &str) -> Response {
    let headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY.as_str()),
        (header::X_FRAME_OPTIONS, "DENY"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
    ];
    let html = format!(
        "<!doctype html><html lang=en><meta charset=utf-8><meta name=viewport \
         content=\"width=device-width\"><title>Connect to \
         notioncode</title><style>{STYLE}</style>{head}<main><p \
         class=note>notioncode</p>{body}</main>"
    );
    (status, headers, Html(html)).into_response()
}
