//! What chat must know after a restart: each session's conversation, and which messages were sent.

use anyhow::Result;
use rusqlite::{Connection, OptionalExtension, Row, params};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::knowledge::Knowledge;
use super::{Ticket, Usage};
use crate::scope::Id;
use crate::store::Store;
use crate::tasks::{blocking, blocking_if_large};
use crate::tools::clip;

/// The oldest go first. A session that is forgotten starts a new conversation.
const SESSIONS: i64 = 5_000;
const MESSAGES: i64 = 100_000;
/// A host repeats only its latest message, so few replies need keeping.
const REPLIES: i64 = 200;
const REPLY_BYTES: usize = 256 << 10;
const FACTS: i64 = 1_000;
const FORGOTTEN: &str =
    "This message was sent before, and its reply is no longer kept. Read it in Notion.";

#[derive(Clone)]
pub struct Journal(pub Store);

#[derive(Debug, PartialEq)]
pub struct Session {
    pub id: Id,
    pub thread_id: Id,
    /// The last turn that is known to be over.
    pub ticket: Option<Ticket>,
    pub knowledge: Knowledge,
    pub open: Option<OpenTurn>,
}

/// A turn that may have been sent, and was not seen to end.
#[derive(Clone, Debug, PartialEq)]
pub struct OpenTurn {
    pub message_id: Id,
    pub ticket: Ticket,
    /// What the conversation knows if it was.
    pub knowledge: Knowledge,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TurnRecord {
    pub reply: String,
    pub usage: Usage,
    pub failure: Option<String>,
}

impl Journal {
    /// A new session is written only with its first turn.
    pub async fn session(&self, id: &Id) -> Result<Session> {
        let query = "SELECT thread_id, ticket, knowledge, open_message, open_ticket, open_knowledge
            FROM chat_sessions WHERE id = ?";
        let key = id.to_string();
        let read = move |database: &mut Connection| {
            let columns = |row: &Row| (0..6).map(|index| row.get(index)).collect();
            database.query_row(query, [key], columns).optional()
        };
        let row: Option<Vec<Option<String>>> = self.with(read).await?;
        let [thread_id, ticket, knowledge, open_message, open_ticket, open_knowledge] =
            row.and_then(|row| row.try_into().ok()).unwrap_or_default();
        let to_id = |text| Id::try_from(text).map_err(anyhow::Error::msg);
        let open = match (open_message, parse(open_ticket)?) {
            (Some(message), Some(ticket)) => {
                let knowledge = parse(open_knowledge)?.unwrap_or_default();
                Some(OpenTurn { message_id: to_id(message)?, ticket, knowledge })
            }
            _ => None,
        };
        Ok(Session {
            id: id.clone(),
            thread_id: thread_id.map_or_else(|| Ok(Id::mint("thread")), to_id)?,
            ticket: parse(ticket)?,
            knowledge: parse(knowledge)?.unwrap_or_default(),
            open,
        })
    }

    /// `None` if the message was never sent.
    pub async fn outcome(&self, session_id: &str, message_id: &str) -> Result<Option<TurnRecord>> {
        let query = "SELECT outcome FROM chat_turns WHERE session_id = ? AND message_id = ?";
        let key = [session_id, message_id].map(str::to_owned);
        let read = move |database: &mut Connection| {
            database.query_row(query, key, |row| row.get(0)).optional()
        };
        let row: Option<Option<String>> = self.with(read).await?;
        match row {
            None => Ok(None),
            Some(None) => {
                Ok(Some(TurnRecord { failure: Some(FORGOTTEN.into()), ..TurnRecord::default() }))
            }
            Some(Some(saved)) => {
                let outcome = blocking_if_large(saved.len(), move || serde_json::from_str(&saved));
                Ok(Some(outcome.await?))
            }
        }
    }

    /// Records a turn that is about to be sent, or a better ticket for it.
    pub async fn open(&self, session: &mut Session, turn: OpenTurn) -> Result<()> {
        let [id, thread, message] =
            [&session.id, &session.thread_id, &turn.message_id].map(Id::to_string);
        let ticket = json!(turn.ticket).to_string();
        let knowledge = json!(turn.knowledge).to_string();
        let write = move |database: &mut Connection| {
            let change = database.transaction()?;
            change.execute(
                "INSERT OR IGNORE INTO chat_turns (session_id, message_id) VALUES (?, ?)",
                [&id, &message],
            )?;
            let latest: i64 =
                change.query_row("SELECT max(number) FROM chat_turns", [], |row| row.get(0))?;
            change.execute(
                "INSERT INTO chat_sessions
                     (id, last_turn, thread_id, open_message, open_ticket, open_knowledge)
                 VALUES (?1, ?2, ?3, ?4, ?5, ?6)
                 ON CONFLICT DO UPDATE
                 SET last_turn = ?2, open_message = ?4, open_ticket = ?5, open_knowledge = ?6",
                params![id, latest, thread, message, ticket, knowledge],
            )?;
            change.execute("DELETE FROM chat_turns WHERE number <= ?", [latest - MESSAGES])?;
            let forget =
                "UPDATE chat_turns SET outcome = NULL WHERE outcome IS NOT NULL AND number <= ?";
            change.execute(forget, [latest - REPLIES])?;
            change.execute(
                "DELETE FROM chat_sessions
                 WHERE last_turn <
                     (SELECT last_turn FROM chat_sessions
                      ORDER BY last_turn DESC LIMIT 1 OFFSET ?)",
                [SESSIONS - 1],
            )?;
            change.commit()
        };
        // First, because the write goes on even if this future is dropped.
        session.open = Some(turn);
        self.with(write).await
    }

    /// Settles the open turn. Without an outcome it was not sent, and leaves no trace.
    pub async fn close(&self, session: &mut Session, outcome: Option<TurnRecord>) -> Result<()> {
        let Some(OpenTurn { message_id, ticket, mut knowledge }) = session.open.take() else {
            return Ok(());
        };
        if let Some(outcome) = &outcome {
            if outcome.failure.is_some() && outcome.reply.is_empty() {
                knowledge.doubt_last_turn();
            }
            session.ticket = Some(ticket);
            session.knowledge = knowledge;
        }
        let ticket = session.ticket.as_ref().map(|ticket| json!(ticket).to_string());
        let knowledge = json!(session.knowledge).to_string();
        let [id, message] = [&session.id, &message_id].map(Id::to_string);
        let write = move |database: &mut Connection| {
            let change = database.transaction()?;
            let settle = "UPDATE chat_sessions
                SET ticket = ?, knowledge = ?,
                    open_message = NULL, open_ticket = NULL, open_knowledge = NULL
                WHERE id = ?";
            change.execute(settle, params![ticket, knowledge, id])?;
            match outcome {
                Some(outcome) => {
                    let saved =
                        json!(TurnRecord { reply: clip(&outcome.reply, REPLY_BYTES), ..outcome });
                    let query =
                        "UPDATE chat_turns SET outcome = ? WHERE session_id = ? AND message_id = ?";
                    change.execute(query, [saved.to_string(), id, message])?;
                }
                None => {
                    let query = "DELETE FROM chat_turns WHERE session_id = ? AND message_id = ?";
                    change.execute(query, [id, message])?;
                }
            }
            change.commit()
        };
        self.with(write).await
    }

    pub async fn fact(&self, name: String) -> Result<Option<String>> {
        let query = "SELECT value FROM chat_facts WHERE name = ?";
        self.with(move |database| database.query_row(query, [name], |row| row.get(0)).optional())
            .await
    }

    pub async fn learn(&self, name: String, value: String) -> Result<()> {
        let forget = "DELETE FROM chat_facts
            WHERE number IN (SELECT number FROM chat_facts ORDER BY 1 DESC LIMIT -1 OFFSET ?)";
        self.with(move |database| {
            database.execute(
                "INSERT OR REPLACE INTO chat_facts (name, value) VALUES (?, ?)",
                [name, value],
            )?;
            database.execute(forget, [FACTS])?;
            Ok(())
        })
        .await
    }

    pub async fn fact_names(&self, prefix: &'static str) -> Result<Vec<String>> {
        let query = "SELECT name FROM chat_facts WHERE instr(name, ?) = 1";
        self.with(move |database| {
            database.prepare(query)?.query_map([prefix], |row| row.get(0))?.collect()
        })
        .await
    }

    pub async fn forget(&self, name: String) -> Result<()> {
        let query = "DELETE FROM chat_facts WHERE name = ?";
        self.with(move |database| database.execute(query, [name]).map(drop)).await
    }

    async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let store = self.0.clone();
        blocking(move || store.with(work)).await
    }
}

fn parse<T: DeserializeOwned>(stored: Option<String>) -> Result<Option<T>> {
    Ok(stored.as_deref().map(serde_json::from_str).transpose()?)
}

#[cfg(test)]
mod tests;
