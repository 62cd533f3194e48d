//! Starts a process, types into it, reads it and stops it. Only the judging needs a worker.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::awaiting::Awaited;
use super::context::JobContext;
use super::conversation::converse;
use super::gated::{self, require_gate_or_person};
use super::lacks;
use super::lasting::adopt;
use crate::process::{CommandRequest, Invocation, Output, Streams};
use crate::thread::message::Message;
use crate::thread::processes::Process;
use crate::tools::{Control, ToolResult};

/// The worker's handler that lets upstream's `bash` judge a text, and runs nothing.
const JUDGE: &str = "judge";
/// What is kept of output that nobody has read. It is the newest, and fits one reply.
const UNREAD_BYTES: usize = 48 << 10;
/// The usual wait for any output at all.
const OUTPUT_WAIT: Duration = Duration::from_secs(2);
/// A wait ends this long before its call or its job would, so that it has a result.
const WAIT_MARGIN: Duration = Duration::from_secs(1);
const NO_OUTPUT_YET: &str = "Some programs hold their output back unless they are started with \
                             tty, or until their input ends (close_input).";

#[derive(Deserialize)]
struct Start {
    command: String,
    workdir: Option<String>,
    #[serde(default)]
    tty: bool,
    #[serde(default)]
    until: String,
}

#[derive(Deserialize)]
struct Exchange {
    process_id: String,
    #[serde(default)]
    input: String,
    #[serde(default)]
    close_input: bool,
    #[serde(default)]
    until: String,
    #[serde(default)]
    until_exit: bool,
    wait_seconds: Option<f64>,
}

pub async fn start(context: &mut JobContext, input: Map<String, Value>) -> Result<ToolResult> {
    let Start { command: title, workdir, tty, until } = serde_json::from_value(input.into())?;
    let awaited = Awaited::new(until, false).await?;
    let thread = context.thread.clone();
    thread.address.ask(Message::RequireRoom).await?;
    let subject = json!({"command": title, "workdir": workdir.as_deref().unwrap_or(".")});
    let invocation = judge(context, subject).await?;
    thread.address.ask(Message::RequireRoom).await?;

    let streams = if tty { Streams::Terminal } else { Streams::Pipes };
    let request = CommandRequest { invocation, streams, save_to: None };
    let gated = gated::start(context, request).await?;
    let process = adopt(context, gated, title, streams).await?;
    let id = &process.id;
    let started = format!("Started, as process_id {id}");
    let result = if matches!(awaited, Awaited::Pattern(_)) {
        context.notes.push(started);
        wait(context, &process, &awaited, None).await?;
        report(context, &process).await
    } else {
        ToolResult::new(process.title.clone(), started, json!({"process_id": id}))
    };
    Ok(ToolResult { process_id: Some(id.clone()), ..result })
}

pub async fn exchange(context: &mut JobContext, input: Map<String, Value>) -> Result<ToolResult> {
    let Exchange { process_id, input, close_input, until, until_exit, wait_seconds } =
        serde_json::from_value(input.into())?;
    let awaited = Awaited::new(until, until_exit).await?;
    let process = find(context, &process_id).await?;
    if !input.is_empty() {
        process.check_input(&input)?;
        let subject = json!({
            "command": input,
            "partial": !input.ends_with('\n'),
            "metadata": {"process_id": process_id, "process": process.title},
        });
        judge(context, subject).await?;
        require_gate_or_person(context, &input).await?;
        context.unless_stopped(process.type_in(&input)).await??;
    }
    if close_input {
        context.obey_policy().await?;
        context.unless_stopped(process.close_input()).await??;
    }
    wait(context, &process, &awaited, wait_seconds).await?;
    if process.may_hold_output_back() && wait_seconds != Some(0.0) {
        context.notes.push(NO_OUTPUT_YET.to_owned());
    }
    Ok(report(context, &process).await)
}

pub async fn stop(context: &mut JobContext, input: Map<String, Value>) -> Result<ToolResult> {
    let Exchange { process_id, .. } = serde_json::from_value(input.into())?;
    let process = find(context, &process_id).await?;
    process.command.stop().await;
    Ok(report(context, &process).await)
}

async fn find(context: &JobContext, id: &str) -> Result<Arc<Process>> {
    context.thread.address.ask(|process| Message::FindProcess { id: id.to_owned(), process }).await
}

/// Returns once the text may run, with what upstream's `bash` would have started.
pub(super) async fn judge(context: &mut JobContext, subject: Value) -> Result<Invocation> {
    let (report, _) = converse(context, JUDGE, serde_json::from_value(subject)?).await?;
    if let Some(error) = report.error {
        bail!(error);
    }
    Ok(serde_json::from_value(report.result.context("The worker gave no result.")?.metadata)?)
}

/// Output that nobody will see stays unread, so a cancel ends the call here.
async fn wait(
    context: &mut JobContext,
    process: &Process,
    awaited: &Awaited,
    seconds: Option<f64>,
) -> Result<()> {
    let project = context.claim.settings(&context.thread.services);
    let limits = &project.settings.limits;
    let usual = match awaited {
        Awaited::Output => OUTPUT_WAIT,
        _ => limits.wait.saturating_sub(WAIT_MARGIN),
    };
    let limit = seconds.map_or(usual, Duration::from_secs_f64);
    let limit = limit.min(limits.job_timeout - WAIT_MARGIN);
    let secrets = context.claim.secrets.clone();
    let has_come = context.unless_stopped(awaited.wait(process, &secrets, limit)).await?;
    if !has_come && matches!(awaited, Awaited::Pattern(_)) {
        context.notes.push("No output has matched the pattern.".to_owned());
    }
    Ok(())
}

/// What has happened since the last report.
async fn report(context: &mut JobContext, process: &Process) -> ToolResult {
    let mask = context.claim.secrets.current_mask().await;
    let running = process.command.is_running();
    let Output { skipped, bytes, .. } = process.command.read_text(UNREAD_BYTES);
    let output = process.mask_output(&mask, &bytes, skipped > 0, !running);
    let mut metadata = json!({"process_id": process.id, "running": running});
    // The exit of a `bash` call was in that call's result, and is not its children's.
    if let Some(exit) = process.command.exit().filter(|_| process.streams != Streams::OutputOnly) {
        metadata["exit"] = exit.code.into();
        if let Some(signal) = exit.signal {
            metadata["signal"] = signal.into();
        }
    }
    if skipped > 0 {
        metadata["gap"] = skipped.into();
    }
    if !running {
        context.thread.address.tell(Message::UnlistProcess { id: process.id.clone() });
    }
    if metadata["exit"] != 0 {
        context.notes.extend(lacks::hint(&bytes, &context.claim.last_posting().confinement));
    }
    context.notes.extend(process.take_notes().await);
    if let Some(job) = process.asking() {
        let how = job.view().question.map(|question| question.how_to_answer());
        context.notes.push(format!(
            "It is held until the user answers a request. Ask them to {}, and wait with {}: \
             job_id {}.",
            how.as_deref().unwrap_or("run `notioncode approve`"),
            Control::JobResult.name(),
            job.id
        ));
    }
    ToolResult::new(process.title.clone(), output, metadata)
}
