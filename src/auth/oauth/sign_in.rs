//! Sign-ins that wait for the owner. They are the only thing that a stranger can make us store.

use rusqlite::OptionalExtension;
use serde::{Deserialize, Serialize};
use serde_json::json;
use url::Url;

use super::{Authority, GrantScope, OauthClient, OauthError, Result, json_column, new_id};
use crate::auth::{hash, new_secret};

pub(super) const LIFE_SECONDS: i64 = 600;
/// For all dynamic clients together, and for each registered one, so that a flood cannot lock the
/// latter out.
pub(super) const MAX_WAITING: u32 = 64;
const MAX_STATE_BYTES: usize = 4096;
/// No two look alike.
const CODE_LETTERS: &[u8; 16] = b"BCDFGHJKMNPRSTWX";

/// What a client asks for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SignInTerms {
    pub client_id: String,
    pub client_name: String,
    pub redirect_uri: String,
    pub scope: GrantScope,
    pub audience: String,
    pub issuer: String,
    pub challenge: String,
    pub state: Option<String>,
}

/// It leaves out the code, which the owner must take from the page.
#[derive(Debug)]
pub struct SignIn {
    pub id: String,
    pub terms: SignInTerms,
}

#[derive(Debug)]
pub enum SignInState {
    Waiting {
        terms: SignInTerms,
        user_code: String,
    },
    /// Where the browser goes next.
    Answered(Url),
}

impl Authority {
    /// Returns the secret with which the browser follows the request.
    pub fn open(&self, client: &OauthClient, terms: SignInTerms) -> Result<String> {
        OauthError::unless(
            client.registration.allows_redirect(&terms.redirect_uri),
            "invalid_request",
            "The redirect_uri is not one that this client registered. Only a loopback port may \
             differ.",
        )?;
        let fits = terms.state.as_ref().is_none_or(|state| state.len() <= MAX_STATE_BYTES);
        OauthError::unless(fits, "invalid_request", "The state is too long.")?;
        let terms = SignInTerms { scope: terms.scope.min(client.registration.scope), ..terms };
        let page = new_secret();
        let pool = if OauthClient::is_dynamic(&client.id) { "" } else { &client.id };
        let added = self.store.with(|database| {
            database.execute("DELETE FROM oauth_requests WHERE expires <= ?", [self.now])?;
            database.execute(
                "INSERT INTO oauth_requests SELECT ?1, ?2, ?3, ?4, ?5, ?6, NULL, NULL, ?7
                 WHERE (SELECT count(*) FROM oauth_requests
                        WHERE pool = ?2 AND approved IS NULL) < ?8",
                (
                    new_id("signin"),
                    pool,
                    json!(terms).to_string(),
                    new_user_code(),
                    hash(&page),
                    hash(&authorization_code(&page)),
                    self.now + LIFE_SECONDS,
                    MAX_WAITING,
                ),
            )
        })?;
        let advice = "Too many sign-ins are waiting. Try again in ten minutes, or register this \
            client with `notioncode oauth register`.";
        OauthError::unless(added == 1, "temporarily_unavailable", advice)?;
        Ok(page)
    }

    pub fn progress(&self, page: &str) -> Result<SignInState> {
        let query =
            "SELECT * FROM oauth_requests WHERE page_hash = ? AND expires > ? AND grant_id IS NULL";
        let read = |row: &rusqlite::Row| {
            Ok((json_column(row, "terms")?, row.get("user_code")?, row.get("approved")?))
        };
        let found = self
            .store
            .with(|database| database.query_row(query, (hash(page), self.now), read).optional())?;
        let over = OauthError::new(
            "invalid_request",
            "This sign-in is over or has expired. Start again from your client.",
        );
        let (terms, user_code, approved): (SignInTerms, _, _) = found.ok_or(over)?;
        let answer = match approved {
            None => return Ok(SignInState::Waiting { terms, user_code }),
            Some(true) => ("code", authorization_code(page)),
            Some(false) => ("error", "access_denied".to_owned()),
        };
        let mut url = Url::parse(&terms.redirect_uri).map_err(anyhow::Error::from)?;
        let state = terms.state.map(|state| ("state", state));
        url.query_pairs_mut().extend_pairs([answer, ("iss", terms.issuer)]).extend_pairs(state);
        Ok(SignInState::Answered(url))
    }

    /// Oldest first.
    pub fn waiting(&self) -> Result<Vec<SignIn>> {
        let query =
            "SELECT * FROM oauth_requests WHERE approved IS NULL AND expires > ? ORDER BY rowid";
        Ok(self
            .store
            .with(|database| database.prepare(query)?.query_map([self.now], read)?.collect())?)
    }

    /// Grants at most `limit`, or with `None` rejects. Only the page's code approves; the request's
    /// id can reject too.
    pub fn answer(&self, typed: &str, limit: Option<GrantScope>) -> Result<Option<SignIn>> {
        let code: String =
            typed.to_uppercase().chars().filter(char::is_ascii_alphanumeric).collect();
        Ok(self.store.with(|database| {
            let transaction = database.transaction()?;
            let query =
                "SELECT * FROM oauth_requests WHERE (replace(user_code, '-', '') = ? OR id = ?)
                         AND approved IS NULL AND expires > ?";
            let id = limit.is_none().then_some(typed);
            let Some(mut request) =
                transaction.query_row(query, (code, id, self.now), read).optional()?
            else {
                return Ok(None);
            };
            if let Some(limit) = limit {
                request.terms.scope = request.terms.scope.min(limit);
            }
            transaction.execute(
                "UPDATE oauth_requests SET approved = ?, terms = ?, expires = ? WHERE id = ?",
                (
                    limit.is_some(),
                    json!(request.terms).to_string(),
                    self.now + LIFE_SECONDS,
                    &request.id,
                ),
            )?;
            transaction.commit()?;
            Ok(Some(request))
        })?)
    }
}

pub(super) fn read(row: &rusqlite::Row) -> rusqlite::Result<SignIn> {
    Ok(SignIn { id: row.get("id")?, terms: json_column(row, "terms")? })
}

/// Derived, so that the page can be loaded twice although only a hash is stored.
fn authorization_code(page: &str) -> String {
    hash(&format!("code {page}"))
}

fn new_user_code() -> String {
    // The first six bytes of a UUID are all random.
    let bytes = uuid::Uuid::new_v4().into_bytes();
    let letters = bytes[..4].iter().flat_map(|byte| [byte >> 4, byte & 15]);
    let mut code: String =
        letters.map(|index| char::from(CODE_LETTERS[usize::from(index)])).collect();
    code.insert(4, '-');
    code
}
