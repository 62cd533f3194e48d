//! Starts a process, types into it, reads it and stops it. Only the judging needs a worker.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::awaiting::Awaited;
use super::context::JobContext;
use super::conversation::converse;
use super::gated::{self, require_gate_or_person};
use super::lacks;
use super::lasting::adopt;
use super::typing::{as_read, unfinished};
use crate::process::{CommandRequest, Invocation, Output, Streams};
use crate::thread::message::Message;
use crate::thread::processes::Process;
use crate::tools::budget::size;
use crate::tools::{Control, ToolResult};

/// The worker's handler that lets upstream's `bash` judge a text, and runs nothing.
const JUDGE: &str = "judge";
/// What is kept of output that nobody has read. It is the newest.
const UNREAD_BYTES: usize = 48 << 10;
/// Room on a page for what is said of the output once it has been read.
const REMARK_BYTES: usize = 600;
const REMARK_LINES: usize = 12;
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
    wait_seconds: Option<f64>,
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
    let Start { command: title, workdir, tty, until, wait_seconds } =
        serde_json::from_value(input.into())?;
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
    let result = if matches!(awaited, Awaited::Pattern(_)) || wait_seconds.is_some() {
        let is_unmet = wait(context, &process, &awaited, wait_seconds, 0).await?;
        report(context, &process, is_unmet).await
    } else {
        let started = format!("Started, as process_id {id}");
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
        type_in(context, &process, &input).await?;
    }
    if close_input {
        context.obey_policy().await?;
        context.unless_stopped(process.close_input()).await??;
    }
    // What was written before the last report is no answer to this input.
    let stale = if input.is_empty() { 0 } else { process.left_over.load(Ordering::Relaxed) };
    let is_unmet = wait(context, &process, &awaited, wait_seconds, stale).await?;
    if process.may_hold_output_back() && wait_seconds != Some(0.0) {
        context.notes.push(NO_OUTPUT_YET.to_owned());
    }
    Ok(report(context, &process, is_unmet).await)
}

pub async fn stop(context: &mut JobContext, input: Map<String, Value>) -> Result<ToolResult> {
    let Exchange { process_id, .. } = serde_json::from_value(input.into())?;
    let process = find(context, &process_id).await?;
    process.command.stop().await;
    Ok(report(context, &process, false).await)
}

async fn find(context: &JobContext, id: &str) -> Result<Arc<Process>> {
    context.thread.address.ask(|process| Message::FindProcess { id: id.to_owned(), process }).await
}

/// Input is judged together with the start of its line.
async fn type_in(context: &mut JobContext, process: &Process, input: &str) -> Result<()> {
    process.check_input(input)?;
    let is_terminal = process.streams == Streams::Terminal;
    let before = context.unless_stopped(process.unfinished_line.lock()).await?.clone();
    let whole = format!("{before}{input}");
    let read = as_read(&whole, is_terminal);
    if read != whole && !read.trim().is_empty() {
        // Not every program reads it so, and therefore only denials count.
        judge(context, json!({"command": read, "isUnsandboxed": true})).await?;
    }
    let subject = json!({
        "command": whole,
        "partial": !whole.ends_with('\n'),
        "metadata": {"process_id": process.id, "process": process.title},
    });
    judge(context, subject).await?;
    require_gate_or_person(context, &whole).await?;
    let mut line = context.unless_stopped(process.unfinished_line.lock()).await?;
    ensure!(*line == before, "Another call typed meanwhile, so nothing was sent. Call again.");
    process.check_input(input)?;
    *line = unfinished(&whole, is_terminal).to_owned();
    context.unless_stopped(process.type_in(input)).await?
}

/// Returns once the text may run, with what upstream's `bash` would have started.
pub(super) async fn judge(context: &mut JobContext, subject: Value) -> Result<Invocation> {
    let (report, _) = converse(context, JUDGE, serde_json::from_value(subject)?).await?;
    if let Some(error) = report.error {
        bail!(error);
    }
    Ok(serde_json::from_value(report.result.context("The worker gave no result.")?.metadata)?)
}

/// Output that nobody will see stays unread, so a cancel ends the call here. Says whether a
/// pattern or an exit was awaited in vain.
async fn wait(
    context: &mut JobContext,
    process: &Process,
    awaited: &Awaited,
    seconds: Option<f64>,
    stale: usize,
) -> Result<bool> {
    let project = context.claim.settings(&context.thread.services);
    let limits = &project.settings.limits;
    let usual = match awaited {
        Awaited::Output => OUTPUT_WAIT,
        _ => limits.wait.saturating_sub(WAIT_MARGIN),
    };
    let limit = seconds.map_or(usual, Duration::from_secs_f64);
    let limit = limit.min(limits.job_timeout - WAIT_MARGIN);
    let secrets = context.claim.secrets.clone();
    let has_come = context.unless_stopped(awaited.wait(process, &secrets, limit, stale)).await?;
    let lack = match awaited {
        Awaited::Pattern(_) if !has_come => "No output has matched the pattern.",
        Awaited::Exit if !has_come => "The process has not ended.",
        _ => return Ok(false),
    };
    let has_timed_out = process.command.is_running() && process.asking().is_none();
    let cause = if has_timed_out { "The wait timed out. " } else { "" };
    context.notes.push(format!("{cause}{lack}"));
    Ok(true)
}

/// What has happened since the last report. Output that the caller has no room for stays unread.
async fn report(context: &mut JobContext, process: &Process, is_unmet: bool) -> ToolResult {
    let mask = context.claim.secrets.current_mask().await;
    let running = process.command.is_running();
    add_gate_notes(context, process).await;
    let page = context.audience.page.less(size(&context.notes) + REMARK_BYTES, REMARK_LINES);
    let masking = process.masked_so_far();
    let show = |bytes: &[u8]| masking.clone().pass(&mask, bytes, true);
    let (Output { skipped, bytes, .. }, unread) =
        process.command.read_part(UNREAD_BYTES, |bytes| page.holds(bytes, show));
    process.left_over.store(unread, Ordering::Relaxed);
    let is_last = !running && unread == 0;
    let output = process.mask_output(&mask, &bytes, skipped > 0, is_last);
    let mut metadata = json!({"process_id": process.id, "running": running});
    if let Some(exit) = process.own_exit() {
        metadata["exit"] = exit.code.into();
        if let Some(signal) = exit.signal {
            metadata["signal"] = signal.into();
        }
    }
    for (name, count) in [("gap", skipped), ("unread", unread)] {
        if count > 0 {
            metadata[name] = count.into();
        }
    }
    for (name, is_so) in [("unmet", is_unmet), ("refused", process.take_refusal())] {
        if is_so {
            metadata[name] = true.into();
        }
    }
    if is_last {
        context.thread.address.tell(Message::UnlistProcess { id: process.id.clone() });
    }
    if metadata["exit"] != 0 {
        context.notes.extend(lacks::hint(&bytes, &context.claim.last_posting().confinement));
    }
    ToolResult::new(process.title.clone(), output, metadata)
}

async fn add_gate_notes(context: &mut JobContext, process: &Process) {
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
}
