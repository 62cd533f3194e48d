//! Runs a command for a worker: that of a `bash` call, once it has been judged, or a formatter.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, sleep_until};

use super::context::{JobContext, WorkerCall};
use super::gated::{Gated, start};
use super::lacks;
use super::lasting::adopt;
use super::unsigned::CommitWatch;
use crate::process::{Command, CommandRequest, Streams};
use crate::secrets::{MaskedStream, Secrets};
use crate::thread::job::Job;
use crate::worker::protocol::RunRequest;

const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);
const PROGRESS_BYTES: usize = 8000;
const NAMED_CHARACTERS: usize = 80;
/// Longer than any job may take.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(86_400);

/// Why the wait for a command ended.
#[derive(Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub enum WaitEnd {
    Exited,
    TimedOut,
    Stopped,
}

/// Answers with how the command ended, and the end of its output.
pub async fn run(call: &mut WorkerCall<'_>, run: RunRequest) -> Result<(Value, Vec<u8>)> {
    let RunRequest { invocation, timeout_milliseconds, save_to } = run;
    let time_limit = Duration::try_from_secs_f64(timeout_milliseconds / 1000.0)
        .map_or(LONGEST_TIMEOUT, |limit| limit.min(LONGEST_TIMEOUT));
    let is_formatter = save_to.is_none();
    let request = CommandRequest { invocation, streams: Streams::OutputOnly, save_to };
    let commits = CommitWatch::start(&call.posting.confinement);
    let mut gated = call.unless_lost(async |context| start(context, request).await).await??;

    let waiting = call.unless_lost(async |context| wait(context, &mut gated, time_limit).await);
    let ending = waiting.await.unwrap_or(WaitEnd::Stopped);
    if ending != WaitEnd::Exited || is_formatter {
        gated.command.stop().await;
    }
    let exit = gated.command.exited().await;
    let output = gated.command.read_all();
    let has_failed = !is_formatter && ending == WaitEnd::Exited && exit.code != Some(0);
    let hint = has_failed.then(|| lacks::hint(&output.bytes, &call.posting.confinement)).flatten();
    if !is_formatter {
        let context = &mut *call.context;
        context.exit = exit.summary();
        context.notes.extend(exit.notes());
        context.notes.extend(gated.warden.take_notes());
        context.notes.extend(hint.clone());
        context.notes.extend(commits.note().await);
        if gated.command.is_running() {
            let note = keep_children(context, gated, &exit.background).await;
            context.notes.push(note);
        }
    }
    let answer = json!({
        "ending": ending,
        "code": exit.code,
        "signal": exit.signal,
        "saved": exit.saved,
        "isExplained": hint.is_some(),
        "wasRefused": call.context.job.view().was_refused,
    });
    Ok((answer, output.bytes))
}

/// Time for which the command is held does not count towards its limit.
pub async fn wait(context: &mut JobContext, gated: &mut Gated, time_limit: Duration) -> WaitEnd {
    let command = gated.command.clone();
    let job = context.job.clone();
    let secrets = context.claim.secrets.clone();
    let progress_bytes =
        PROGRESS_BYTES.min(context.thread.services.settings.limits.reply_bytes / 8);
    let mut deadline = Instant::now() + time_limit;
    let attending = async {
        loop {
            let hold = tokio::select! {
                biased;
                hold = gated.warden.held() => hold,
                () = sleep_until(deadline) => return,
            };
            let held_since = Instant::now();
            if let Some(note) = gated.put_to_person(context, &hold).await {
                context.notes.push(note);
            }
            deadline += held_since.elapsed();
        }
    };
    tokio::select! {
        biased;
        _ = command.exited() => WaitEnd::Exited,
        () = job.stopping.cancelled() => WaitEnd::Stopped,
        () = attending => WaitEnd::TimedOut,
        never = show_progress(&job, &command, &secrets, progress_bytes) => never,
    }
}

async fn show_progress<Never>(
    job: &Job,
    command: &Arc<Command>,
    secrets: &Arc<Secrets>,
    limit: usize,
) -> Never {
    let mut shown = String::new();
    loop {
        command.readable().await;
        sleep(PROGRESS_INTERVAL).await;
        let latest = command.peek(limit);
        let mask = secrets.current_mask().await;
        let mut output = MaskedStream::default().pass(&mask, latest.as_bytes(), false);
        mask.apply(&mut output);
        if output != shown {
            job.show_progress(&output);
            shown = output;
        }
    }
}

/// Makes a process of the children that the command left. Returns the note that tells the model.
async fn keep_children(context: &JobContext, gated: Gated, children: &[String]) -> String {
    let mask = context.claim.secrets.current_mask().await;
    let title = children.iter().map(|line| mask.text(line)).collect::<Vec<_>>().join("; ");
    let named: String = title.chars().take(NAMED_CHARACTERS).collect();
    match adopt(context, gated, title, Streams::OutputOnly).await {
        Ok(process) => format!("Still running as process_id {}: {named}", process.id),
        Err(refusal) => format!("Its background children were stopped. {refusal}"),
    }
}
