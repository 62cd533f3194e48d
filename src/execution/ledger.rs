//! What must stay true across restarts: which root an `env_id` means, and which turns have been used.

use std::path::Path;

use anyhow::Result;
use rusqlite::params;
use sha2::{Digest, Sha256};

use super::Scope;
use crate::store::Store;

/// At a turn a minute, day and night, this is two years. The oldest go first.
const REMEMBERED: i64 = 1_000_000;

/// Whether `env_id` means `root`, which it does from now on if it is new.
pub fn bind(store: &Store, env_id: &str, root: &Path) -> Result<bool> {
    let (id, root) = (digest(&[env_id.as_bytes()]), digest(&[root.as_os_str().as_encoded_bytes()]));
    store.with(|database| {
        database.execute("INSERT OR IGNORE INTO environments (id, root) VALUES (?, ?)", params![id, root])?;
        database.execute(
            "DELETE FROM environments WHERE number <= (SELECT max(number) FROM environments) - ?",
            [REMEMBERED],
        )?;
        database.query_row("SELECT root = ? FROM environments WHERE id = ?", params![root, id], |row| row.get(0))
    })
}

/// Marks the turn as used. `false` if it was already.
pub fn spend(store: &Store, scope: &Scope) -> Result<bool> {
    let id = digest(&[&scope.env_id, &scope.thread_id, &scope.turn_id].map(|id| id.as_bytes()));
    store.with(|database| {
        let added = database.prepare_cached("INSERT OR IGNORE INTO turns (id) VALUES (?)")?.execute([id])?;
        let forget = "DELETE FROM turns WHERE number <= (SELECT max(number) FROM turns) - ?";
        database.prepare_cached(forget)?.execute([REMEMBERED])?;
        Ok(added == 1)
    })
}

/// Hashes keep the rows small, whatever the length of an id.
fn digest(parts: &[&[u8]]) -> Vec<u8> {
    Sha256::digest(parts.join(&0))[..16].to_vec()
}
