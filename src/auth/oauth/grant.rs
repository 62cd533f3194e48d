//! Grants and their tokens. A grant has one access token and one refresh token, and for a short
//! grace the two that they replaced.

use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension};
use serde::Serialize;

use super::renewal::{GRACE_SECONDS, Renewal};
use super::{Authority, GrantScope, OauthClient, OauthError, Result, SignIn, new_id, sign_in};
use crate::auth::{hash, new_secret};
use crate::store::read_time;

/// Each request looks its token up, so revocation does not wait for this.
pub(super) const ACCESS_SECONDS: i64 = 8 * 3600;
/// A grant ends when it has not been refreshed for this long.
pub(super) const IDLE_SECONDS: i64 = 90 * 86400;
const MAX_GRANTS: u32 = 256;

#[derive(Clone, Debug, Serialize)]
pub struct OAuthGrant {
    pub id: String,
    pub client_name: String,
    pub redirect_uri: String,
    pub audience: String,
    pub scope: GrantScope,
    pub created_at: Timestamp,
    pub renewed_at: Timestamp,
}

#[derive(Serialize)]
pub struct Tokens {
    pub(super) access_token: String,
    token_type: &'static str,
    expires_in: i64,
    pub(super) refresh_token: String,
    scope: GrantScope,
}

/// A grant's row, as a refresh needs it.
struct Current {
    id: String,
    scope: GrantScope,
    renewed: i64,
    access_hash: String,
    refresh_hash: String,
}

impl Tokens {
    fn new(access_token: String, refresh_token: String, scope: GrantScope, age: i64) -> Self {
        let expires_in = ACCESS_SECONDS - age;
        Self { access_token, token_type: "Bearer", expires_in, refresh_token, scope }
    }
}

impl Authority {
    /// A code that comes a second time has leaked, so its grant ends.
    pub fn redeem(
        &self,
        client: &OauthClient,
        audience: &str,
        code: &str,
        verifier: &str,
        redirect_uri: Option<&str>,
    ) -> Result<Tokens> {
        let invalid = OauthError::new(
            "invalid_grant",
            "The code is wrong, used or expired, or its verifier is wrong.",
        );
        self.store.with(|database| {
            let transaction = database.transaction()?;
            let query =
                "SELECT * FROM oauth_requests WHERE code_hash = ? AND approved AND expires > ?";
            let read = |row: &rusqlite::Row| {
                Ok((sign_in::read(row)?, row.get::<_, Option<String>>("grant_id")?))
            };
            let found = transaction.query_row(query, (hash(code), self.now), read).optional()?;
            let Some((SignIn { id, terms }, used)) = found else { return Ok(Err(invalid)) };
            let is_as_asked = terms.client_id == client.id
                && terms.audience == audience
                && terms.challenge == hash(verifier)
                && redirect_uri.is_none_or(|uri| uri == terms.redirect_uri);
            if !is_as_asked {
                return Ok(Err(invalid));
            }
            let ended = "DELETE FROM oauth_grants WHERE id = ? OR renewed <= ?";
            transaction.execute(ended, (&used, self.now - IDLE_SECONDS))?;
            if used.is_some() {
                transaction.commit()?;
                return Ok(Err(invalid));
            }
            let grant_id = new_id("grant");
            let family = new_secret();
            let added = transaction.execute(
                "INSERT INTO oauth_grants SELECT ?1, ?2, ?3, ?4, ?5, ?6, ?7, NULL, NULL, ?8, ?8
                 WHERE (SELECT count(*) FROM oauth_grants) < ?9",
                (
                    &grant_id,
                    terms.client_id,
                    terms.client_name,
                    terms.redirect_uri,
                    audience,
                    terms.scope == GrantScope::Execute,
                    hash(&family),
                    self.now,
                    MAX_GRANTS,
                ),
            )?;
            if added == 0 {
                let advice =
                    "There are too many grants. Remove some with `notioncode oauth revoke`.";
                return Ok(Err(OauthError::new("invalid_request", advice)));
            }
            transaction
                .execute("UPDATE oauth_requests SET grant_id = ? WHERE id = ?", (grant_id, id))?;
            let tokens = self.issue(&transaction, &family)?;
            transaction.commit()?;
            Ok(Ok(tokens))
        })?
    }

    /// A refresh token that comes again after the grace has leaked, so its grant ends.
    pub fn refresh(&self, client: &OauthClient, audience: &str, token: &str) -> Result<Tokens> {
        let tokens = self.store.with(|database| {
            let transaction = database.transaction()?;
            let query = "SELECT * FROM oauth_grants
                         WHERE family_hash = ? AND client_id = ? AND audience = ?";
            let values = (hash(family(token)), &client.id, audience);
            let found = transaction.query_row(query, values, read_current).optional()?;
            let Some(current) = found else { return Ok(None) };
            let age = self.now - current.renewed;
            let tokens = if let Some(tokens) = self.repeat(&current, token) {
                Some(tokens)
            } else if current.refresh_hash == hash(token) && age < IDLE_SECONDS {
                Some(self.renew(&transaction, current, family(token))?)
            } else if age < GRACE_SECONDS {
                // It may be a repeat whose answer a restart has forgotten.
                None
            } else {
                transaction.execute("DELETE FROM oauth_grants WHERE id = ?", [current.id])?;
                None
            };
            transaction.commit()?;
            Ok(tokens)
        })?;
        tokens.ok_or(OauthError::new(
            "invalid_grant",
            "The refresh token is wrong, used or revoked. Sign in again.",
        ))
    }

    pub fn verify(&self, audience: &str, access_token: &str) -> Result<Option<OAuthGrant>> {
        if let Some(grant) = self.grant_of(audience, access_token, ACCESS_SECONDS)? {
            return Ok(Some(grant));
        }
        match self.renewals.successor(&hash(access_token), self.now) {
            Some(successor) => self.grant_of(audience, &successor, GRACE_SECONDS),
            None => Ok(None),
        }
    }

    fn grant_of(
        &self,
        audience: &str,
        access_token: &str,
        max_age: i64,
    ) -> Result<Option<OAuthGrant>> {
        let query =
            "SELECT * FROM oauth_grants WHERE access_hash = ? AND audience = ? AND renewed > ?";
        let values = (hash(access_token), audience, self.now - max_age);
        Ok(self
            .store
            .with(|database| database.prepare_cached(query)?.query_row(values, read).optional())?)
    }

    /// Either token ends the whole grant.
    pub fn revoke_token(&self, client: &OauthClient, token: &str) -> Result<()> {
        let query =
            "DELETE FROM oauth_grants WHERE client_id = ? AND (access_hash = ? OR family_hash = ?)";
        let successor = self.renewals.successor(&hash(token), self.now);
        let access_token = successor.as_deref().unwrap_or(token);
        let values = (&client.id, hash(access_token), hash(family(token)));
        self.store.with(|database| database.execute(query, values))?;
        Ok(())
    }

    /// Ends a grant, or a registered client with all that it has; with `None`, every grant and
    /// sign-in. Returns whether there was any.
    pub fn revoke(&self, id: Option<&str>) -> Result<bool> {
        let queries = [
            "DELETE FROM oauth_clients WHERE id = ?1",
            "DELETE FROM oauth_requests WHERE ?1 IS NULL OR pool = ?1 AND pool != ''",
            "DELETE FROM oauth_grants WHERE ?1 IS NULL OR ?1 IN (id, client_id)",
        ];
        Ok(self.store.with(|database| {
            let transaction = database.transaction()?;
            let mut removed = 0;
            for query in queries {
                removed += transaction.execute(query, [id])?;
            }
            transaction.commit()?;
            Ok(removed > 0)
        })?)
    }

    /// Oldest first.
    pub fn grants(&self) -> Result<Vec<OAuthGrant>> {
        let query = "SELECT * FROM oauth_grants WHERE renewed > ? ORDER BY rowid";
        Ok(self.store.with(|database| {
            database.prepare(query)?.query_map([self.now - IDLE_SECONDS], read)?.collect()
        })?)
    }

    /// In the grace, the replaced token and the new one both get the answer that was given.
    fn repeat(&self, current: &Current, token: &str) -> Option<Tokens> {
        let renewal = self.renewals.of(&current.id)?;
        let age = self.now - current.renewed;
        let is_repeat = age < GRACE_SECONDS
            && hash(&renewal.refresh_token) == current.refresh_hash
            && [&renewal.replaced_refresh_hash, &current.refresh_hash].contains(&&hash(token));
        let Renewal { access_token, refresh_token, .. } = renewal;
        is_repeat.then(|| Tokens::new(access_token, refresh_token, current.scope, age.max(0)))
    }

    fn renew(
        &self,
        database: &Connection,
        current: Current,
        family: &str,
    ) -> rusqlite::Result<Tokens> {
        let tokens = self.issue(database, family)?;
        let renewal = Renewal {
            time: self.now,
            access_token: tokens.access_token.clone(),
            refresh_token: tokens.refresh_token.clone(),
            replaced_access_hash: current.access_hash,
            replaced_access_expiry: current.renewed + ACCESS_SECONDS,
            replaced_refresh_hash: current.refresh_hash,
        };
        self.renewals.add(current.id, renewal);
        Ok(tokens)
    }

    fn issue(&self, database: &Connection, family: &str) -> rusqlite::Result<Tokens> {
        let access_token = new_secret();
        let refresh_token = format!("{family}.{}", new_secret());
        let grant = database.query_row(
            "UPDATE oauth_grants SET access_hash = ?, refresh_hash = ?, renewed = ?
             WHERE family_hash = ? RETURNING *",
            (hash(&access_token), hash(&refresh_token), self.now, hash(family)),
            read,
        )?;
        Ok(Tokens::new(access_token, refresh_token, grant.scope, 0))
    }
}

/// All of a grant's refresh tokens start alike, so an old one is known without a list of them.
fn family(refresh_token: &str) -> &str {
    refresh_token.split('.').next().unwrap_or_default()
}

fn read_current(row: &rusqlite::Row) -> rusqlite::Result<Current> {
    let OAuthGrant { id, scope, renewed_at, .. } = read(row)?;
    Ok(Current {
        id,
        scope,
        renewed: renewed_at.as_second(),
        access_hash: row.get("access_hash")?,
        refresh_hash: row.get("refresh_hash")?,
    })
}

fn read(row: &rusqlite::Row) -> rusqlite::Result<OAuthGrant> {
    Ok(OAuthGrant {
        id: row.get("id")?,
        client_name: row.get("client_name")?,
        redirect_uri: row.get("redirect_uri")?,
        audience: row.get("audience")?,
        scope: if row.get("can_execute")? { GrantScope::Execute } else { GrantScope::Read },
        created_at: read_time(row, "created")?,
        renewed_at: read_time(row, "renewed")?,
    })
}
