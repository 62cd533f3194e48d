//! The handle through which clients, sign-ins and grants reach their tables.

use std::sync::Arc;

use jiff::Timestamp;

use super::renewal::Renewals;
use crate::store::Store;

/// The OAuth tables at one moment.
#[derive(Clone, Debug)]
pub struct Authority {
    pub(super) store: Store,
    pub(super) renewals: Arc<Renewals>,
    pub(super) now: i64,
}

impl Authority {
    pub fn new(store: Store) -> Self {
        Self { store, renewals: Arc::default(), now: Timestamp::now().as_second() }
    }

    pub fn at_present(&self) -> Self {
        Self { now: Timestamp::now().as_second(), ..self.clone() }
    }
}

pub fn json_column<T: serde::de::DeserializeOwned>(
    row: &rusqlite::Row,
    name: &str,
) -> rusqlite::Result<T> {
    let parsed = serde_json::from_str(&row.get::<_, String>(name)?);
    parsed.map_err(|error| rusqlite::types::FromSqlError::Other(error.into()).into())
}
