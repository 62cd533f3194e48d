//! The stored thread: following a turn without its stream, and stopping one.

use std::time::Duration;

use serde_json::{Value, json};

use super::api::Space;
use super::conclusion::Conclusion;
use super::transcript::Transcript;
use super::turn::WebTurn;
use crate::chat::{Ending, Failure, Updates};
use crate::notion::http::Poll;
use crate::notion::{Lenient, forward};

/// A thread changes while work goes on. One that holds our lease but stays frozen this long has
/// been abandoned.
const FROZEN: Duration = Duration::from_secs(600);
/// Straight after a send, the lease may not be written yet.
const LEASE_DELAY: Duration = Duration::from_secs(3);
/// Steps can be megabytes each, so few are held at once.
const STEPS_PER_READ: usize = 25;

pub struct StoredThread {
    /// Step ids, oldest first. Empty if the thread does not exist.
    pub messages: Vec<String>,
    record: Value,
}

impl StoredThread {
    pub async fn read(space: Space<'_>, turn: &WebTurn) -> Result<Self, Failure> {
        let record = space.record("thread", &turn.conversation.thread_id).await?;
        if record["alive"] == false || (record.is_null() && !turn.creates_thread()) {
            return Err(Failure::ConversationGone);
        }
        Ok(Self {
            messages: record["messages"].items().iter().map(|id| id.text().into()).collect(),
            record,
        })
    }

    /// Clears the lease if this turn holds it, as the stop button does.
    pub async fn release(&self, space: Space<'_>, turn: &WebTurn) -> Result<(), Failure> {
        if !self.is_running(turn) {
            return Ok(());
        }
        let cleared =
            json!({"current_inference_id": null, "current_inference_lease_expiration": null});
        space.save("thread", &turn.conversation.thread_id, "update", &[], cleared).await
    }

    fn is_running(&self, turn: &WebTurn) -> bool {
        self.record["current_inference_id"] == *turn.trace_id
    }

    fn has_outcome(&self, turn: &WebTurn) -> bool {
        let data = &self.record["data"];
        let earlier =
            data["turn_outcomes"].as_object().into_iter().flat_map(|outcomes| outcomes.values());
        earlier
            .chain([&data["last_turn_outcome"]])
            .any(|outcome| outcome["inference_id"] == *turn.trace_id)
    }

    /// The steps after our message, or `None` if the thread does not hold it.
    fn after(&self, turn: &WebTurn) -> Option<&[String]> {
        self.messages
            .iter()
            .rposition(|id| *id == turn.user_step_id)
            .map(|position| &self.messages[position + 1..])
    }
}

pub async fn stop(space: Space<'_>, turn: &WebTurn) -> Result<(), Failure> {
    let poll = Poll::start();
    loop {
        let thread = StoredThread::read(space, turn).await?;
        if thread.is_running(turn) || thread.has_outcome(turn) || poll.is_past(LEASE_DELAY) {
            return thread.release(space, turn).await;
        }
        poll.pause().await;
    }
}

/// An empty reply is how Notion refuses a message while another turn holds the thread.
pub async fn after_silence(
    space: Space<'_>,
    turn: &WebTurn,
    transcript: Transcript,
    updates: &Updates,
) -> Ending {
    match StoredThread::read(space, turn).await {
        Ok(thread)
            if thread.record["current_inference_id"].is_string()
                && !thread.is_running(turn)
                && thread.after(turn).is_none() =>
        {
            Ending::NotSent(Failure::Busy)
        }
        _ => follow(space, turn, transcript, updates).await,
    }
}

/// Polls the thread until the turn is over, reporting what `transcript` lacks.
pub async fn follow(
    space: Space<'_>,
    turn: &WebTurn,
    mut transcript: Transcript,
    updates: &Updates,
) -> Ending {
    transcript.trust_stored_steps();
    let ending = poll_thread(space, turn, &mut transcript, updates).await;
    forward(transcript.usage_updates(), updates).await;
    ending.unwrap_or_else(|failure| match failure {
        Failure::ConversationGone | Failure::TooLarge { .. } => Ending::Failed(failure),
        failure => Ending::Unknown(failure),
    })
}

async fn poll_thread(
    space: Space<'_>,
    turn: &WebTurn,
    transcript: &mut Transcript,
    updates: &Updates,
) -> Result<Ending, Failure> {
    let poll = Poll::start();
    let mut unchanged = Poll::start();
    let mut last_seen = Value::Null;
    let mut settled = 0;
    loop {
        let thread = StoredThread::read(space, turn).await?;
        if thread.record != last_seen {
            last_seen = thread.record.clone();
            unchanged = Poll::start();
        }
        let is_running = thread.is_running(turn) && !thread.has_outcome(turn);
        match thread.after(turn) {
            None if !is_running && poll.is_past(space.api.http.arrival) => {
                return Ok(Ending::NotSent(Failure::NotReceived));
            }
            None => {}
            Some(ids) => {
                // While the turn runs only its newest steps change. The last read takes them all,
                // for Notion's final text.
                let from = if is_running { ids.len().min(settled) } else { 0 };
                read_steps(space, &ids[from..], transcript, updates).await?;
                settled = ids.len().saturating_sub(STEPS_PER_READ / 2);
                let outcome = transcript.outcome();
                if outcome == Conclusion::Incomplete
                    && transcript.is_at_step_limit()
                    && (!is_running || unchanged.is_past(LEASE_DELAY))
                {
                    return Ok(Ending::Failed(Failure::StepLimit));
                }
                let may_be_starting =
                    ids.is_empty() && !thread.has_outcome(turn) && !poll.is_past(LEASE_DELAY);
                let is_over = match outcome {
                    Conclusion::Incomplete => !is_running && !may_be_starting,
                    Conclusion::Completed => {
                        !is_running || unchanged.is_past(space.api.http.arrival)
                    }
                    _ => true,
                };
                if is_over {
                    return Ok(outcome.ending(&space.api.http));
                }
            }
        }
        if unchanged.is_past(FROZEN) {
            return Ok(Ending::Failed(Failure::StoppedEarly));
        }
        poll.pause().await;
    }
}

/// Reads steps up to the next user message.
async fn read_steps(
    space: Space<'_>,
    ids: &[String],
    transcript: &mut Transcript,
    updates: &Updates,
) -> Result<(), Failure> {
    for ids in ids.chunks(STEPS_PER_READ) {
        for mut record in space.records("thread_message", ids).await? {
            if record["role"] == "none" {
                return Err(Failure::Unreadable { record: "conversation".into() });
            }
            match record.get_mut("step").map(Value::take) {
                Some(step) if step["type"] == "user" => return Ok(()),
                Some(step) => {
                    transcript.put(step)?;
                }
                None => {}
            }
            forward(transcript.take_updates(), updates).await;
        }
    }
    Ok(())
}
