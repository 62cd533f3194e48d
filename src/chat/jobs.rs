//! Turns one turn's job events into cards.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::{Card, CardState};
use crate::scope::{Id, Scope};
use crate::thread::{Events, JobStatus, JobView, Thread};
use crate::tools::Kind;

pub struct Jobs {
    thread: Arc<Thread>,
    scope: Scope,
    events: Arc<Events>,
    cursor: u64,
    /// What the cards of open jobs show as their input.
    inputs: HashMap<Id, Value>,
}

impl Jobs {
    pub fn new(thread: Arc<Thread>, scope: Scope, events: Arc<Events>) -> Self {
        Self { thread, scope, events, cursor: 0, inputs: HashMap::new() }
    }

    /// What has happened, waiting up to `limit` for the first. Dropping the wait loses nothing.
    pub async fn next(&mut self, limit: Duration) -> Vec<Card> {
        let batch = self.events.after(self.cursor, limit).await;
        self.cursor = batch.cursor;
        let mut cards = Vec::new();
        for event in batch.events.iter().map(|entry| &entry.event) {
            let job = &event.job;
            if let Some(input) = &event.input {
                self.inputs.insert(job.job_id.clone(), self.shown_input(job.tool.kind, input));
            }
            cards.push(self.card(job));
        }
        // A reader that stalled has missed events, but the thread still knows how its latest jobs
        // stand.
        if batch.gap {
            cards.extend(self.thread.jobs(&self.scope).iter().map(|job| self.card(&job.view())));
        }
        cards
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

    fn card(&mut self, job: &JobView) -> Card {
        let is_command = job.tool.kind.shows_command_output();
        let input = if job.status.is_final() {
            self.inputs.remove(&job.job_id)
        } else {
            self.inputs.get(&job.job_id).cloned()
        };
        let mut input = input.unwrap_or(json!({}));
        let state = match (
            job.status,
            job.question.as_ref().map(|question| &question.brief),
            &job.result,
        ) {
            (JobStatus::AwaitingPermission, Some(request), _) => {
                let mut shown = json!(request);
                if request.permission == "bash" {
                    input["command"] = json!(request.detail());
                    // The host asks only about patterns that it has not allowed for good, and those
                    // omit part of a command.
                    shown["patterns"] =
                        request.patterns.iter().cloned().chain([request.detail()]).collect();
                }
                // The host's prompt has no form for these, so the card shows what is asked.
                let is_unknown = ["unsandboxed", "network"].contains(&&*request.permission);
                if let Some(question) = job.question.as_ref().filter(|_| is_unknown && is_command) {
                    input["command"] = json!(question.whole.detail());
                }
                CardState::AwaitingPermission { request: shown }
            }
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
        Card {
            job_id: job.job_id.to_string(),
            tool: if is_command { Kind::Bash.tool().name } else { job.tool.name }.into(),
            input,
            state,
        }
    }
}
