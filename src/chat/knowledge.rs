//! What a conversation in Notion has been told, and so what it has missed.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::host_message::HostMessage;

/// An undo that goes back further makes the whole session count as missed.
const REMEMBERED_MESSAGES: usize = 100;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Knowledge {
    /// The user's messages, oldest first. Whoever has seen one has seen the replies to it.
    messages: Vec<KnownMessage>,
    /// How many of them came with the last turn.
    newest: usize,
    /// A digest of each standing text, such as the instructions, by its name.
    notes: BTreeMap<String, String>,
    /// The id of the summary that the conversation began with, which is empty if there was none.
    /// The last release did not record it.
    summary: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct KnownMessage {
    id: String,
    /// The last release did not record it.
    opening: Option<String>,
    /// Its turn ended before Notion gave any sign of having read it.
    is_doubtful: bool,
}

/// How a session differs from what its conversation knows.
#[derive(Debug, Default)]
pub struct Gap<'a> {
    /// The first words of each message that Notion has seen, and that the user has undone.
    pub undone: Vec<String>,
    pub missed: Vec<&'a HostMessage>,
    /// The turn's message, after those that were queued before it.
    pub said: Vec<&'a HostMessage>,
}

impl Knowledge {
    /// Whether the session was compacted since the conversation began, or that was undone.
    pub fn is_superseded(&self, session: &[HostMessage]) -> bool {
        self.summary.as_deref().is_some_and(|known| known != summary_id(session))
    }

    /// Gives what the turn of `message_id` must tell, and counts it as told. Unless `is_whole`,
    /// the absence of a message from `session` means nothing.
    pub fn catch_up<'a>(
        &mut self,
        session: &'a [HostMessage],
        message_id: &str,
        is_whole: bool,
    ) -> Gap<'a> {
        let Some(end) = session.iter().position(|message| message.id == message_id) else {
            return Gap::default();
        };
        let undone = if is_whole { self.forget_undone(session) } else { Vec::new() };
        let is_known =
            |id: &String| self.messages.iter().any(|known| known.id == *id && !known.is_doubtful);
        let last_known = session[..end].iter().rposition(|message| is_known(&message.id));
        let start = last_known.map_or(0, |index| index + 1);
        let last_reply = session[..end].iter().rposition(|message| !message.is_users());
        let queue_start = last_reply.map_or(0, |index| index + 1).max(start);
        let said: Vec<_> = session[queue_start..=end].iter().collect();
        let mut missed: Vec<_> = session[start..queue_start].iter().collect();
        missed.retain(|message| !message.reply_to.as_ref().is_some_and(is_known));

        self.remember(missed.iter().chain(&said).copied().filter(|message| message.is_users()));
        if is_whole {
            self.summary = Some(summary_id(session).to_owned());
        }
        Gap { undone, missed, said }
    }

    /// Whether this text differs from the last of its name. Either way it now counts as told.
    pub fn is_news(&mut self, name: &str, text: &str) -> bool {
        let digest = hex::encode(&Sha256::digest(text)[..8]);
        if text.is_empty() {
            return self.notes.remove(name).is_some();
        }
        self.notes.insert(name.to_owned(), digest.clone()) != Some(digest)
    }

    /// For a turn that may not have been read: the next one tells it all again.
    pub fn doubt_last_turn(&mut self) {
        for known in self.messages.iter_mut().rev().take(self.newest) {
            known.is_doubtful = true;
        }
        for digest in self.notes.values_mut() {
            digest.clear();
        }
    }

    /// An undo takes messages from the end only. Another plugin may hide earlier ones.
    fn forget_undone(&mut self, session: &[HostMessage]) -> Vec<String> {
        let is_there = |known: &KnownMessage| session.iter().any(|message| message.id == known.id);
        let kept = self.messages.iter().rposition(is_there).map_or(0, |index| index + 1);
        self.messages.drain(kept..).filter_map(|known| known.opening).collect()
    }

    fn remember<'a>(&mut self, told: impl DoubleEndedIterator<Item = &'a HostMessage>) {
        let newest_first: Vec<_> = told.rev().take(REMEMBERED_MESSAGES).collect();
        self.newest = newest_first.len();
        for message in newest_first.into_iter().rev() {
            self.messages.retain(|known| known.id != message.id);
            let opening = Some(message.opening());
            self.messages.push(KnownMessage {
                id: message.id.clone(),
                opening,
                is_doubtful: false,
            });
        }
        self.messages.drain(..self.messages.len().saturating_sub(REMEMBERED_MESSAGES));
    }
}

/// The host puts the summary in force first.
fn summary_id(session: &[HostMessage]) -> &str {
    let summary = session.iter().find(|message| message.is_summary && message.fault.is_none());
    summary.map_or("", |message| &message.id)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::super::host_message::HostPart;
    use super::*;

    #[derive(Clone, Copy, Debug)]
    enum Step {
        Notion,
        NotSent,
        Doubtful,
        OtherProvider,
        Queued,
        Undo,
    }

    fn user(id: &str) -> HostMessage {
        let text = HostPart::Text { text: id.into(), ignored: false, synthetic: false };
        HostMessage { id: id.into(), parts: Some(vec![text]), ..HostMessage::default() }
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        /// `held` is what Notion believes the session to be.
        #[test]
        fn after_a_turn_notion_holds_exactly_the_session_and_was_told_nothing_twice(
            steps in prop::collection::vec(prop::sample::select(vec![
                Step::Notion, Step::Notion, Step::NotSent, Step::Doubtful, Step::OtherProvider,
                Step::Queued, Step::Undo,
            ]), 1..30),
        ) {
            let mut knowledge = Knowledge::default();
            let mut session: Vec<HostMessage> = Vec::new();
            let mut held = BTreeSet::new();
            for (number, step) in steps.into_iter().enumerate() {
                let id = format!("{number:02}");
                if let Step::Undo = step {
                    session.truncate(session.iter().rposition(HostMessage::is_users).unwrap_or(0));
                    continue;
                }
                session.push(user(&id));
                let reply = HostMessage { reply_to: Some(id.clone()), ..user(&format!("{id}r")) };
                if let Step::Notion | Step::Doubtful = step {
                    let gap = knowledge.catch_up(&session, &id, true);
                    held.retain(|id: &String| !gap.undone.iter().any(|gone| id.starts_with(gone)));
                    if let Step::Doubtful = step {
                        knowledge.doubt_last_turn();
                    } else {
                        for message in gap.missed.iter().chain(&gap.said) {
                            prop_assert!(held.insert(message.id.clone()));
                        }
                        let ids: BTreeSet<_> = session.iter().map(|it| it.id.clone()).collect();
                        prop_assert_eq!(&held, &ids);
                        held.insert(reply.id.clone());
                    }
                }
                if !matches!(step, Step::Queued) {
                    session.push(reply);
                }
            }
        }
    }
}
