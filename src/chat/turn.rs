//! One turn: settle the last, journal this one, send it once, and show what comes of it.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use futures_util::future::OptionFuture;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::connector::ToolRoute;
use super::drafter::Drafter;
use super::jobs::Jobs;
use super::journal::{OpenTurn, Session, TurnRecord};
use super::notices::about_setup;
use super::parts::Parts;
use super::prompt::Draft;
use super::screen::ChatView;
use super::{
    Card, Chat, Ending, Failure, LoggedIn, TextEdit, Ticket, TurnRequest, Update, Usage,
    UserMessage,
};
use crate::scope::{Id, Scope};
use crate::thread::Events;

const STOPPED: &str = "This turn was stopped.";
const SHUT_DOWN: &str =
    "The notioncode daemon was stopped. Send a message to pick the conversation up again.";
const NO_SUMMARY: &str = "Notion gave no summary, so the session is as it was.";
const UPDATE_BACKLOG: usize = 64;
/// Long enough to wait out a rate limit. The session stays held meanwhile. If the stop is lost, the
/// next turn's `prepare` makes up for it.
const STOP_TIMEOUT: Duration = Duration::from_secs(150);

struct ChatTurn<'a> {
    chat: &'a Chat,
    request: &'a Arc<TurnRequest>,
    login: LoggedIn,
    session: Session,
    screen: &'a mut ChatView,
    /// Set while tools may run.
    scope: Option<Scope>,
    jobs: Option<Jobs>,
    /// Cancelled when the user rejects a request without a reason.
    halt: CancellationToken,
    route: Option<ToolRoute>,
}

/// Returns when the turn has ended, the host has `left`, or the daemon stops.
pub async fn drive(
    chat: &Chat,
    request: &Arc<TurnRequest>,
    screen: &mut ChatView,
    left: &CancellationToken,
) -> Result<()> {
    let login = chat.login(&request.preferences).await?;
    screen.parts = Parts::new(chat.secrets.iter().chain([&login.secret]).cloned().collect());
    screen.parts.is_subagent = request.host.is_subagent;
    let _hold = chat.hold(&request.session_id, left).await?;
    let session = chat.journal.session(&request.session_id).await?;
    let halt = CancellationToken::new();
    let mut turn = ChatTurn {
        chat,
        request,
        login,
        session,
        screen,
        scope: None,
        jobs: None,
        route: None,
        halt: halt.clone(),
    };
    let outcome = tokio::select! {
        biased;
        // The turn stays open in the journal, for the next daemon to read back.
        () = chat.engine.stopping.cancelled() => bail!(SHUT_DOWN),
        () = left.cancelled() => None,
        () = halt.cancelled() => return turn.end_at_rejection().await,
        outcome = turn.converse() => Some(outcome),
    };
    turn.end_jobs().await;
    match outcome {
        Some(outcome) => outcome,
        None => turn.abandon().await,
    }
}

impl ChatTurn<'_> {
    async fn converse(&mut self) -> Result<()> {
        let journal = &self.chat.journal;
        let TurnRequest { session_id, message_id, .. } = &**self.request;
        if let Some(open) = self.session.open.clone() {
            if open.message_id == *message_id {
                let ending = self.follow(&open.ticket, None).await?;
                return self.settle(ending).await;
            }
            self.read_back(&open.ticket).await?;
        }
        if let Some(TurnRecord { reply, usage, failure }) =
            journal.outcome(session_id, message_id).await?
        {
            if let Some(edit) = TextEdit::between(0, "", &reply) {
                self.screen.parts.text(&edit);
            }
            self.screen.usage = usage;
            return failure.map_or(Ok(()), |failure| bail!(failure));
        }
        let (ticket, draft) = self.prepare().await?;
        let ending = self.send(ticket, draft).await?;
        if let Some(route) = &self.route
            && let Some(notice) = self.chat.connector.breakdown(route).await
        {
            self.screen.parts.notice(&notice);
        }
        self.settle(ending).await
    }

    async fn send(&mut self, ticket: Ticket, mut draft: Draft) -> Result<Ending> {
        let message_id = self.request.message_id.clone();
        let knowledge = std::mem::take(&mut draft.knowledge);
        let open = OpenTurn { message_id, ticket: ticket.clone(), knowledge };
        self.chat.journal.open(&mut self.session, open).await?;
        loop {
            for notice in draft.notices.drain(..) {
                self.screen.parts.notice(&notice);
            }
            match self.follow(&ticket, Some(&draft.message)).await? {
                Ending::NotSent(Failure::Attachment { name, reason })
                    if draft.give_up(&name, &reason) => {}
                ending => return Ok(ending),
            }
        }
    }

    /// Reads back an earlier turn that was not seen to end, and shows its reply above this one's.
    async fn read_back(&mut self, ticket: &Ticket) -> Result<()> {
        self.screen.parts.notice("Reading back the last turn, which was interrupted.");
        self.screen.flush().await;
        let ending = match self.follow(ticket, None).await? {
            Ending::Unknown(Failure::OtherAccount) => Ending::Failed(Failure::OtherAccount),
            Ending::Unknown(failure) => bail!("{failure} Your new message was not sent."),
            ending => ending,
        };
        if let Err(failure) = self.settle(ending).await {
            self.screen.parts.notice(&failure.to_string());
        }
        self.screen.parts.start_over();
        self.screen.usage = Usage::default();
        self.screen.parts.notice("That was the last turn. Now for your new message.");
        Ok(())
    }

    /// Opens the turn for tools, and makes what will be sent.
    async fn prepare(&mut self) -> Result<(Ticket, Draft)> {
        let chat = self.chat;
        let request = self.request;
        if request.is_for_summary() {
            return self.drafter().summary().await;
        }
        let env_id = request.env_id.clone();
        let thread_id = self.session.thread_id.clone();
        let scope = Scope { env_id, thread_id, turn_id: Id::mint("turn") };
        let events = Events::new(&chat.engine.services.settings.limits);
        // First, so that the worker starts while Notion is being asked.
        chat.engine.begin(&request.owner_id, scope.clone(), Some(events.clone()))?;
        self.scope = Some(scope.clone());
        self.jobs = Some(Jobs::bind(chat, request, scope.clone(), events, self.halt.clone())?);
        let is_first = self.session.ticket.is_none();
        for notice in about_setup(chat, request, &scope, is_first).await? {
            self.screen.parts.notice(&notice);
        }

        let tell = |notice: &str| self.screen.parts.notice(notice);
        let route = chat.connector.route(&self.login, request.tunnel.as_ref(), tell).await?;
        self.route = Some(route.clone());
        self.drafter().turn(scope, &route.connection).await
    }

    fn drafter(&self) -> Drafter<'_> {
        let Self { chat, request, login, session, .. } = self;
        Drafter { chat, request, login, session }
    }

    /// Sends `message`, or without one reads the turn back, and shows text and jobs as they come.
    async fn follow(&mut self, ticket: &Ticket, message: Option<&UserMessage>) -> Result<Ending> {
        let backend = self.login.backend.clone();
        let (updates, mut inbox) = mpsc::channel(UPDATE_BACKLOG);
        let mut call = pin!(match message {
            Some(message) => backend.send(ticket, message, &updates),
            None => backend.recover(ticket, &updates),
        });
        // A limit is filed under the model asked for, so only that model's counts.
        let mut is_chosen_model = message.is_some();
        let mut ending = None;
        loop {
            self.screen.flush().await;
            if inbox.is_empty()
                && let Some(ending) = ending
            {
                return Ok(ending);
            }
            let cards = self.jobs.as_mut().map(|jobs| jobs.next(Duration::MAX));
            // In this order, the text that announces a tool call comes before its card.
            tokio::select! {
                biased;
                last = &mut call, if ending.is_none() => ending = Some(last),
                Some(update) = inbox.recv() => self.take(update, &mut is_chosen_model).await?,
                Some(cards) = OptionFuture::from(cards) => self.show(cards),
            }
        }
    }

    async fn take(&mut self, update: Update, is_chosen_model: &mut bool) -> Result<()> {
        let chat = self.chat;
        match update {
            Update::Text(edit) => self.screen.parts.text(&edit),
            Update::Usage(usage) => self.screen.usage = usage,
            Update::Ticket(ticket) => {
                if let Some(open) = self.session.open.clone() {
                    chat.journal.open(&mut self.session, OpenTurn { ticket, ..open }).await?;
                }
            }
            Update::Model { ran, instead_of: Some(asked) } => {
                *is_chosen_model = false;
                let ran = chat.model_name(&ran);
                let asked = chat.model_name(&asked);
                self.screen.parts.notice(&format!("Notion ran {ran} in place of {asked}."));
            }
            Update::ContextLimit(limit) if *is_chosen_model => {
                chat.learn_limit(self.request, limit).await?
            }
            Update::ContextLimit(_) | Update::Model { .. } => {}
        }
        Ok(())
    }

    fn show(&mut self, cards: Vec<Card>) {
        for card in cards {
            self.screen.parts.card(&card);
        }
    }

    /// As in OpenCode, that is no error.
    async fn end_at_rejection(&mut self) -> Result<()> {
        if let Some(jobs) = &self.jobs {
            jobs.wind_down().await;
        }
        self.end_jobs().await;
        self.screen.parts.is_halted = true;
        self.screen.flush().await;
        self.stop_inference().await;
        self.close(None).await
    }

    /// Journals how the open turn ended, and fails unless it completed.
    async fn settle(&mut self, ending: Ending) -> Result<()> {
        let failure = match ending {
            Ending::Completed => None,
            Ending::Failed(failure) => Some(failure),
            Ending::NotSent(failure) => {
                self.chat.journal.close(&mut self.session, None).await?;
                bail!(failure);
            }
            Ending::Unknown(failure) => {
                bail!("{failure} Your next message will first read this turn back.")
            }
        };
        if let Some(Failure::TooLarge { .. }) = failure {
            self.stop_inference().await;
        }
        let is_no_summary = self.request.is_for_summary() && self.screen.parts.reply().is_empty();
        let failure = failure.map(|failure| failure.to_string());
        self.close(failure.or(is_no_summary.then(|| NO_SUMMARY.into()))).await
    }

    /// The user pressed Esc, or the host has gone.
    async fn abandon(&mut self) -> Result<()> {
        self.stop_inference().await;
        self.close(Some(STOPPED.into())).await
    }

    async fn close(&mut self, failure: Option<String>) -> Result<()> {
        let outcome = TurnRecord {
            reply: self.screen.parts.reply(),
            usage: self.screen.usage,
            failure: failure.clone(),
        };
        self.chat.journal.close(&mut self.session, Some(outcome)).await?;
        failure.map_or(Ok(()), |failure| bail!(failure))
    }

    async fn stop_inference(&self) {
        let Some(OpenTurn { ticket, .. }) = &self.session.open else { return };
        let stopped = tokio::time::timeout(STOP_TIMEOUT, self.login.backend.stop(ticket)).await;
        if stopped != Ok(Ok(())) {
            let session = &self.session.id;
            tracing::warn!(%session, "cannot stop the turn in Notion: {stopped:?}");
        }
    }

    async fn end_jobs(&mut self) {
        let Some(Scope { env_id, thread_id, turn_id }) = self.scope.take() else { return };
        // It fails only if the claim has gone, and that has ended the turn too.
        let _ =
            self.chat.engine.end(&self.request.owner_id, &env_id, &thread_id, Some(&turn_id)).await;
        if let Some(mut jobs) = self.jobs.take() {
            let cards = jobs.next(Duration::ZERO).await;
            self.show(cards);
        }
    }
}
