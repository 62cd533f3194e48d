//! Binds one turn's jobs to the host, and turns their events into cards.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::desk::TurnDesk;
use super::question::present;
use super::{Card, CardState, Chat, TurnRequest};
use crate::refusal::Refusal;
use crate::scope::{Id, Scope};
use crate::thread::{Events, HostCall, HostTerms, JobStatus, JobView, Question, Thread};
use crate::tools::Kind;

/// After the user's no, the time for that job to fail with its own words.
const LAST_WORDS: Duration = Duration::from_secs(2);
const CALL_BACKLOG: usize = 8;
const CANNOT_ASK: &str = "This session's rules keep OpenCode from asking you for a permission. \
                          Answer it with `notioncode approve`.";

pub struct Jobs {
    thread: Arc<Thread>,
    scope: Scope,
    events: Arc<Events>,
    cursor: u64,
    /// What the cards of open jobs show as their input.
    inputs: HashMap<Id, Value>,
    /// The last card's input, and how often it has been repeated.
    last_input: (Value, usize),
    desk: Arc<TurnDesk>,
    calls: mpsc::Receiver<HostCall>,
    can_ask: bool,
}

impl Jobs {
    /// For a turn that has just begun. `halt` is cancelled if the user's no ends it.
    pub fn bind(
        chat: &Chat,
        request: &TurnRequest,
        scope: Scope,
        events: Arc<Events>,
        halt: CancellationToken,
    ) -> Result<Self, Refusal> {
        let setup = &request.host;
        let home = &chat.engine.services.settings.paths.home;
        let rules = setup.rules(&request.agent, home);
        let unbound = setup.unbound_subagents(home);
        let tools = setup.relayed_tools().cloned().collect();
        let (sender, calls) = mpsc::channel(CALL_BACKLOG);
        let terms = Arc::new(HostTerms::new(rules, tools, unbound, sender, halt));
        let thread = chat.engine.thread(&scope)?;
        thread.bind_to_host(terms.clone());
        let key = (request.owner_id.clone(), request.session_id.clone());
        Ok(Self {
            thread,
            scope,
            events,
            cursor: 0,
            inputs: HashMap::new(),
            last_input: (Value::Null, 0),
            desk: chat.desks.open(key, terms, setup.continues_on_deny),
            calls,
            can_ask: setup.can_ask(),
        })
    }

    /// What has happened, waiting up to `limit` for the first. Dropping the wait loses nothing.
    pub async fn next(&mut self, limit: Duration) -> Vec<Card> {
        let batch = tokio::select! {
            biased;
            batch = self.events.after(self.cursor, limit) => batch,
            Some(call) = self.calls.recv() => return vec![self.relay(call)],
        };
        self.cursor = batch.cursor;
        let is_halted = self.desk.terms.halt.is_cancelled();
        let mut cards = Vec::new();
        for event in batch.events.iter().map(|entry| &entry.event) {
            let job = &event.job;
            if let Some(input) = event.input.as_ref().filter(|_| !is_halted) {
                let input = self.shown_input(job.tool.kind, input);
                let input = self.told_apart(input);
                self.inputs.insert(job.job_id.clone(), input);
            }
            if !is_halted || self.inputs.contains_key(&job.job_id) {
                cards.extend(self.card(job));
            }
        }
        // A reader that stalled has missed events, but the thread still knows how its latest jobs
        // stand.
        if batch.gap {
            let jobs = self.thread.jobs(&self.scope);
            cards.extend(jobs.iter().filter_map(|job| self.card(&job.view())));
        }
        cards
    }

    /// Lets a job that the user has rejected say so, before the turn's end would cancel it.
    pub async fn wind_down(&self) {
        join_all(self.thread.open_jobs().iter().map(|job| job.settled(LAST_WORDS))).await;
    }

    fn relay(&self, HostCall { job_id, tool, input, outcome }: HostCall) -> Card {
        self.desk.expect(&job_id, outcome);
        Card { job_id: job_id.to_string(), tool, input: input.into(), state: CardState::ForHost }
    }

    /// At three like cards in a row, such as polls, the host would hold the stream for a prompt
    /// that cannot hold Notion.
    fn told_apart(&mut self, mut input: Value) -> Value {
        let (last, repeats) = &mut self.last_input;
        if *last == input {
            *repeats += 1;
            input["repeat"] = json!(repeats);
        } else {
            self.last_input = (input.clone(), 0);
        }
        input
    }

    fn asking(&self, question: &Question, input: &Value) -> CardState {
        let id = question.brief.id.to_string();
        if !self.can_ask {
            let notice = Some(CANNOT_ASK.to_owned());
            return CardState::AwaitingPermission { id, prompt: None, notice };
        }
        let (prompt, notice) = present(question, input, &self.desk.terms.rules().approved);
        CardState::AwaitingPermission { id, prompt: Some(prompt), notice }
    }

    /// Processes have no stock card, so each call shows as a command.
    fn shown_input(&self, kind: Kind, input: &Value) -> Value {
        let process = || {
            let known = self
                .thread
                .processes()
                .into_iter()
                .find(|process| input["process_id"] == *process.process_id);
            known.map_or("an unknown process".to_owned(), |process| process.command)
        };
        match (kind, input["input"].as_str().filter(|typed| !typed.is_empty())) {
            (Kind::ProcessStart, _) => {
                let command = input["command"].as_str().unwrap_or_default();
                json!({"command": format!("{command} &"), "workdir": input["workdir"]})
            }
            (Kind::ProcessIo, Some(typed)) => {
                json!({"command": format!("{}  # typed into {}", typed.trim_end(), process())})
            }
            (Kind::ProcessIo, None) => json!({"command": format!("# output of {}", process())}),
            (Kind::ProcessStop, _) => json!({"command": format!("# stop {}", process())}),
            (Kind::Unsandboxed, _) => {
                let command = input["command"].as_str().unwrap_or_default();
                json!({"command": format!("{command}  # unsandboxed"), "workdir": input["workdir"]})
            }
            _ => input.clone(),
        }
    }

    /// The host draws the card of a tool that it runs.
    fn card(&mut self, job: &JobView) -> Option<Card> {
        let is_command = job.tool.kind.shows_command_output();
        let input = if job.status.is_final() {
            self.inputs.remove(&job.job_id)
        } else {
            self.inputs.get(&job.job_id).cloned()
        };
        let input = input.unwrap_or(json!({}));
        let state = match (job.status, &job.question, &job.result) {
            _ if job.tool.kind == Kind::Host => return None,
            (JobStatus::AwaitingPermission, Some(question), _) => self.asking(question, &input),
            (JobStatus::Completed, _, Some(result)) => {
                let mut result = json!({
                    "title": result.title,
                    "output": result.output,
                    "metadata": result.metadata,
                });
                if is_command && job.tool.kind != Kind::Bash {
                    result["metadata"]["output"] = result["output"].clone();
                }
                CardState::Completed { result }
            }
            (status, ..) if status.is_final() => {
                CardState::Failed { message: job.error.clone().unwrap_or_default() }
            }
            _ => CardState::Running {
                metadata: job.progress.as_ref().map(|progress| json!(progress)),
            },
        };
        Some(Card {
            job_id: job.job_id.to_string(),
            tool: if is_command { Kind::Bash.tool().name } else { job.tool.name }.into(),
            input,
            state,
        })
    }
}
