//! The shares and their chats in the database, from which the next daemon takes them up.
//! Everything here blocks.

use std::path::{Path, PathBuf};

use anyhow::Result;
use jiff::Timestamp;
use rusqlite::types::FromSqlError;
use rusqlite::{Row, params};
use serde::de::DeserializeOwned;

use super::offer::{ShareOffer, SharedChat};
use super::table::{ChatEntry, ShareEntry};
use super::worktree::Worktree;
use crate::scope::Id;
use crate::store::{Store, read_time};

/// For each chat. The oldest go first.
const REMEMBERED_REQUESTS: i64 = 4096;

#[derive(Clone)]
pub struct ShareRecords(pub Store);

impl ShareRecords {
    /// The name and root of each.
    pub fn names(&self) -> Result<Vec<(String, PathBuf)>> {
        Ok(self.shares()?.into_iter().map(|share| (share.name, share.offer.root)).collect())
    }

    /// Forgets the project and its chats. Returns their worktrees, which are still there.
    pub fn remove(&self, root: &Path) -> Result<Vec<Worktree>> {
        let chats = self.chats()?.into_iter().filter(|chat| chat.project == root);
        let worktrees = chats.filter_map(|chat| chat.shown.worktree).collect();
        let remove = "DELETE FROM shares WHERE root = ?";
        self.0.with(|database| database.execute(remove, [root.to_str()]))?;
        Ok(worktrees)
    }

    pub(super) fn shares(&self) -> Result<Vec<ShareEntry>> {
        let read = |row: &Row| {
            let offer = parse(row.get("offer")?)?;
            Ok(ShareEntry { name: row.get("name")?, env_id: id(row, "env")?, offer, tunnel: None })
        };
        self.0.with(|database| {
            database.prepare("SELECT * FROM shares")?.query_map([], read)?.collect()
        })
    }

    pub(super) fn chats(&self) -> Result<Vec<ChatEntry>> {
        let read = |row: &Row| {
            let shown = SharedChat {
                env_id: id(row, "env")?,
                thread_id: id(row, "thread")?,
                worktree: row.get::<_, Option<String>>("worktree")?.map(parse).transpose()?,
                opened_at: read_time(row, "opened")?,
                used_at: read_time(row, "used")?,
            };
            Ok(ChatEntry::new(row.get::<_, String>("share")?.into(), id(row, "turn")?, shown))
        };
        let all = "SELECT * FROM shared_chats";
        self.0.with(|database| database.prepare(all)?.query_map([], read)?.collect())
    }

    pub(super) fn save(&self, name: &str, env_id: &Id, offer: &ShareOffer) -> Result<()> {
        let save = "INSERT INTO shares (root, name, env, offer) VALUES (?, ?, ?, ?)
            ON CONFLICT DO UPDATE SET offer = excluded.offer";
        let values = params![offer.root.to_str(), name, &**env_id, serde_json::to_string(offer)?];
        self.0.with(|database| database.execute(save, values))?;
        Ok(())
    }

    /// Fails if its project has been removed.
    pub(super) fn add_chat(&self, chat: &ChatEntry) -> Result<()> {
        let ChatEntry { project, turn_id, shown, .. } = chat;
        let add = "INSERT INTO shared_chats (thread, share, env, turn, worktree, opened, used)
            VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?6)";
        let values = params![
            &*shown.thread_id,
            project.to_str(),
            &*shown.env_id,
            &**turn_id,
            shown.worktree.as_ref().map(serde_json::to_string).transpose()?,
            shown.opened_at.as_second(),
        ];
        self.0.with(|database| database.execute(add, values))?;
        Ok(())
    }

    pub(super) fn note_use(&self, thread_id: &Id, time: Timestamp) -> Result<()> {
        let note = "UPDATE shared_chats SET used = ? WHERE thread = ?";
        self.0.with(|database| database.execute(note, params![time.as_second(), &**thread_id]))?;
        Ok(())
    }

    /// `false` if the chat has used it before.
    pub(super) fn spend_request(&self, thread_id: &Id, request_id: &str) -> Result<bool> {
        let add = "INSERT OR IGNORE INTO shared_requests (thread, request) VALUES (?, ?)";
        let forget = "DELETE FROM shared_requests WHERE number IN (SELECT number
            FROM shared_requests WHERE thread = ? ORDER BY number DESC LIMIT -1 OFFSET ?)";
        self.0.with(|database| {
            let is_new = database.execute(add, params![&**thread_id, request_id])? > 0;
            database.execute(forget, params![&**thread_id, REMEMBERED_REQUESTS])?;
            Ok(is_new)
        })
    }

    pub(super) fn remove_chat(&self, thread_id: &Id) -> Result<()> {
        let remove = "DELETE FROM shared_chats WHERE thread = ?";
        self.0.with(|database| database.execute(remove, [&**thread_id]))?;
        Ok(())
    }
}

fn parse<T: DeserializeOwned>(json: String) -> rusqlite::Result<T> {
    serde_json::from_str(&json).map_err(|error| FromSqlError::Other(error.into()).into())
}

fn id(row: &Row, column: &str) -> rusqlite::Result<Id> {
    Id::try_from(row.get::<_, String>(column)?)
        .map_err(|rule| FromSqlError::Other(rule.into()).into())
}
