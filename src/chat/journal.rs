//! What chat must know after a restart: each session's conversation, and which messages were sent.

use anyhow::Result;
use rusqlite::{Connection, OptionalExtension, params};
use serde::{Deserialize, Serialize};
use serde_json::json;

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

type SessionRow = (String, Option<String>, Option<String>, Option<String>);

#[derive(Clone)]
pub struct Journal(pub Store);

#[derive(Debug, PartialEq)]
pub struct Session {
    pub id: Id,
    pub thread_id: Id,
    /// The last turn that is known to be over.
    pub ticket: Option<Ticket>,
    /// The message and ticket of a turn that may have been sent, and was not seen to end.
    pub open: Option<(Id, Ticket)>,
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
        let query =
            "SELECT thread_id, ticket, open_message, open_ticket FROM chat_sessions WHERE id = ?";
        let key = id.to_string();
        let row = self
            .with(move |database| database.query_row(query, [key], |row| row.try_into()).optional())
            .await?;
        let mut session =
            Session { id: id.clone(), thread_id: Id::mint("thread"), ticket: None, open: None };
        let Some(row): Option<SessionRow> = row else { return Ok(session) };
        let (thread_id, ticket, open_message, open_ticket) = row;
        let to_id = |text| Id::try_from(text).map_err(anyhow::Error::msg);
        session.thread_id = to_id(thread_id)?;
        if let Some(ticket) = ticket {
            session.ticket = Some(serde_json::from_str(&ticket)?);
        }
        if let (Some(message), Some(ticket)) = (open_message, open_ticket) {
            session.open = Some((to_id(message)?, serde_json::from_str(&ticket)?));
        }
        Ok(session)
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
    pub async fn open(
        &self,
        session: &mut Session,
        message_id: &Id,
        ticket: &Ticket,
    ) -> Result<()> {
        let [id, thread, message] =
            [&session.id, &session.thread_id, message_id].map(Id::to_string);
        let stored = json!(ticket).to_string();
        let write = move |database: &mut Connection| {
            let change = database.transaction()?;
            change.execute(
                "INSERT OR IGNORE INTO chat_turns (session_id, message_id) VALUES (?, ?)",
                [&id, &message],
            )?;
            let latest: i64 =
                change.query_row("SELECT max(number) FROM chat_turns", [], |row| row.get(0))?;
            change.execute(
                "INSERT INTO chat_sessions (id, last_turn, thread_id, open_message, open_ticket)
                 VALUES (?1, ?2, ?3, ?4, ?5)
                 ON CONFLICT DO UPDATE SET last_turn = ?2, open_message = ?4, open_ticket = ?5",
                params![id, latest, thread, message, stored],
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
        session.open = Some((message_id.clone(), ticket.clone()));
        self.with(write).await
    }

    /// Settles the open turn. Without an outcome it was not sent, and leaves no trace.
    pub async fn close(&self, session: &mut Session, outcome: Option<TurnRecord>) -> Result<()> {
        let Some((message_id, ticket)) = session.open.take() else { return Ok(()) };
        if outcome.is_some() {
            session.ticket = Some(ticket);
        }
        let ticket = session.ticket.as_ref().map(|ticket| json!(ticket).to_string());
        let [id, message] = [&session.id, &message_id].map(Id::to_string);
        let write = move |database: &mut Connection| {
            let change = database.transaction()?;
            let settle =
                "UPDATE chat_sessions SET ticket = ?, open_message = NULL, open_ticket = NULL
                WHERE id = ?";
            change.execute(settle, params![ticket, id])?;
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

    async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let store = self.0.clone();
        blocking(move || store.with(work)).await
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn id(number: impl ToString) -> Id {
        Id::try_from(number.to_string()).unwrap()
    }

    fn run(test: impl AsyncFnOnce(Journal) -> Result<()>) {
        let state = tempfile::tempdir().unwrap();
        let journal = Journal(Store::open(state.path()).unwrap());
        tokio::runtime::Builder::new_current_thread()
            .build()
            .unwrap()
            .block_on(test(journal))
            .unwrap();
    }

    proptest! {
        #![proptest_config(crate::seeded(16))]

        /// A step is a turn in one of three sessions, which was sent or was not.
        #[test]
        fn a_session_continues_from_its_last_sent_turn(
            steps in prop::collection::vec((0..3_usize, any::<bool>()), 1..20),
        ) {
            run(async |journal| {
                let mut last_sent = [None, None, None];
                for (number, (which, was_sent)) in steps.into_iter().enumerate() {
                    let mut session = journal.session(&id(which)).await?;
                    let ticket = Ticket(json!(number));
                    assert_eq!((&session.ticket, &session.open), (&last_sent[which], &None));
                    journal.open(&mut session, &id(number), &ticket).await?;
                    assert_eq!(journal.session(&id(which)).await?, session);
                    let outcome = was_sent
                        .then(|| TurnRecord { reply: number.to_string(), ..TurnRecord::default() });
                    journal.close(&mut session, outcome.clone()).await?;
                    assert_eq!(journal.outcome(&id(which), &id(number)).await?, outcome);
                    last_sent[which] = was_sent.then_some(ticket).or(last_sent[which].take());
                }
                Ok(())
            });
        }
    }

    #[test]
    fn the_tables_are_bounded_and_an_old_message_still_counts_as_sent() {
        run(async |journal| {
            for number in 0..SESSIONS + 2 {
                let mut session = journal.session(&id(number)).await?;
                journal.open(&mut session, &id("message"), &Ticket(json!(number))).await?;
                journal.close(&mut session, Some(TurnRecord::default())).await?;
            }
            for number in 0..FACTS + 2 {
                journal.learn(number.to_string(), "value".into()).await?;
            }
            let query = "SELECT (SELECT count(*) FROM chat_sessions), count(outcome),
                (SELECT count(*) FROM chat_facts)
                         FROM chat_turns";
            let counts: (i64, i64, i64) =
                journal.0.with(|database| database.query_row(query, [], |row| row.try_into()))?;
            assert_eq!(counts, (SESSIONS, REPLIES, FACTS));
            assert!(
                journal
                    .outcome("0", "message")
                    .await?
                    .is_some_and(|outcome| outcome.failure.is_some())
            );
            Ok(())
        });
    }
}
