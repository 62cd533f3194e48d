//! The refreshes of the last minute. Clients that make several calls at once refresh several times
//! with one token, and keep any one of the answers, so all must get the same. Only memory holds
//! these, because the database holds no token.

use std::collections::HashMap;
use std::fmt;
use std::sync::Mutex;

use crate::tasks::lock;

pub const GRACE_SECONDS: i64 = 60;

/// By grant id.
#[derive(Default)]
pub struct Renewals(Mutex<HashMap<String, Renewal>>);

#[derive(Clone)]
pub struct Renewal {
    pub time: i64,
    pub access_token: String,
    pub refresh_token: String,
    pub replaced_access_hash: String,
    pub replaced_access_expiry: i64,
    pub replaced_refresh_hash: String,
}

impl Renewals {
    pub fn add(&self, grant_id: String, renewal: Renewal) {
        let mut renewals = lock(&self.0);
        renewals.retain(|_, earlier| earlier.time > renewal.time - GRACE_SECONDS);
        renewals.insert(grant_id, renewal);
    }

    pub fn of(&self, grant_id: &str) -> Option<Renewal> {
        lock(&self.0).get(grant_id).cloned()
    }

    /// The access token that replaced the one with this hash, unless that one has expired.
    pub fn successor(&self, access_hash: &str, now: i64) -> Option<String> {
        let replaced = |renewal: &&Renewal| {
            renewal.replaced_access_hash == access_hash && now < renewal.replaced_access_expiry
        };
        lock(&self.0).values().find(replaced).map(|renewal| renewal.access_token.clone())
    }
}

/// It holds tokens.
impl fmt::Debug for Renewals {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Renewals").finish_non_exhaustive()
    }
}
