//! Chooses a turn's conversation, and gathers what goes into its message.

use std::sync::Arc;

use anyhow::Result;
use secrecy::SecretString;

use super::journal::Session;
use super::knowledge::Knowledge;
use super::prompt::{Draft, Prompt};
use super::{
    Chat, DEFAULT_MODEL_KEY, Failure, LoggedIn, McpConnection, ModelChoice, Ticket, TurnRequest,
};
use crate::scope::Scope;
use crate::tasks::blocking;
use crate::thread::BriefFor;

const NEW_CONVERSATION: &str = "The earlier conversation in Notion is gone, or belongs to another \
    login. A new one starts, and is given a record of this session.";

pub struct Drafter<'a> {
    pub chat: &'a Chat,
    pub request: &'a Arc<TurnRequest>,
    pub login: &'a LoggedIn,
    pub session: &'a Session,
}

impl Drafter<'_> {
    pub async fn turn(&self, scope: Scope, connection: &McpConnection) -> Result<(Ticket, Draft)> {
        let mut notices = Vec::new();
        let (ticket, mut knowledge) = match self.continuation().await {
            Ok(Some(ticket)) => (ticket, self.session.knowledge.clone()),
            Ok(None) => (self.beginning().await?, Knowledge::default()),
            Err(Failure::OtherAccount | Failure::ConversationGone) => {
                notices.push(NEW_CONVERSATION.to_owned());
                (self.beginning().await?, Knowledge::default())
            }
            Err(failure) => return Err(failure.into()),
        };
        let (name, advice) = match connection {
            McpConnection::Ready { name, .. } => (name, ""),
            McpConnection::Manual { name, instructions } => (name, instructions.as_str()),
        };
        if knowledge.is_news("advice", advice) && !advice.is_empty() {
            notices.push(advice.to_owned());
        }
        let thread = self.chat.engine.thread(&scope)?;
        let prompt = Prompt {
            connection: name.clone(),
            root: thread.root(),
            scope,
            brief: thread.brief(BriefFor::Chat).await,
            mask: thread.claim().secrets.current_mask().await,
            secrets: self.secrets(),
        };
        let request = self.request.clone();
        let mut draft = blocking(move || prompt.draft(&request, knowledge)).await?;
        draft.notices.splice(..0, notices);
        Ok((ticket, draft))
    }

    /// A summary is asked for in a conversation of its own, with no tools.
    pub async fn summary(&self) -> Result<(Ticket, Draft)> {
        let claim = self.chat.engine.claim_of(&self.request.owner_id)?;
        let mask = claim.secrets.current_mask().await;
        let secrets = self.secrets();
        let request = self.request.clone();
        let draft = blocking(move || Draft::summary(&request, &mask, &secrets)).await;
        Ok((self.beginning().await?, draft))
    }

    /// There is none after `/compact`, so that Notion too goes on from the summary.
    async fn continuation(&self) -> Result<Option<Ticket>, Failure> {
        let TurnRequest { messages, instructions, .. } = &**self.request;
        let Session { ticket, knowledge, .. } = self.session;
        if ticket.is_none() || (instructions.is_some() && knowledge.is_superseded(messages)) {
            return Ok(None);
        }
        self.login.backend.prepare(ticket.as_ref(), &self.choice()).await.map(Some)
    }

    async fn beginning(&self) -> Result<Ticket, Failure> {
        self.login.backend.prepare(None, &self.choice()).await
    }

    fn choice(&self) -> ModelChoice {
        let TurnRequest { model, effort, preferences, .. } = &**self.request;
        ModelChoice {
            model: Some(model.clone()).filter(|key| key != DEFAULT_MODEL_KEY),
            effort: effort.clone(),
            may_be_unlisted: preferences.include_unlisted,
        }
    }

    fn secrets(&self) -> Vec<SecretString> {
        self.chat.secrets.iter().chain([&self.login.secret]).cloned().collect()
    }
}
