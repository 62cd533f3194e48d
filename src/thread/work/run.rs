//! Runs a command for a worker: that of a `bash` call, once it has been judged, or a formatter.

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::context::{JobContext, WorkerCall};
use crate::process::{Command, CommandRequest, Streams};
use crate::thread::message::Message;
use crate::worker::protocol::Run;

const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);
const PROGRESS_BYTES: usize = 8000;
const NAMED_CHARACTERS: usize = 80;

/// Why the wait for a command ended.
#[derive(Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "camelCase")]
enum WaitEnd {
    Exited,
    TimedOut,
    Stopped,
}

/// Answers with how the command ended, and the end of its output.
pub async fn run(call: &mut WorkerCall<'_>, run: Run) -> Result<(Value, Vec<u8>)> {
    let Run { invocation, timeout_milliseconds, save_to } = run;
    let time_limit =
        Duration::try_from_secs_f64(timeout_milliseconds / 1000.0).unwrap_or(Duration::MAX);
    let is_formatter = save_to.is_none();
    let request = CommandRequest { invocation, streams: Streams::OutputOnly, save_to };
    let watch = call.context.thread.precautions.clone();
    let mark = if is_formatter {
        None
    } else {
        Some(watch.before_command(call.context.claim.clone(), &call.context.job).await?)
    };
    let command = call.unless_stopped(start(call.context, request)).await??;

    let waiting = async {
        tokio::select! {
            biased;
            _ = command.exited() => WaitEnd::Exited,
            () = sleep(time_limit) => WaitEnd::TimedOut,
            never = show_progress(call.context, &command) => never,
        }
    };
    let ending = call.unless_stopped(waiting).await.unwrap_or(WaitEnd::Stopped);
    if ending != WaitEnd::Exited || is_formatter {
        command.stop().await;
    }
    let exit = command.exited().await;
    let output = command.read_all();
    if command.is_running() {
        let note = adopt(call.context, command, &exit.background).await;
        call.context.notes.push(note);
    }
    let overview = call.context.thread.overview.clone();
    if let Some(mark) = mark {
        call.context.notes.extend(watch.after_command(mark, overview).await);
    }
    let answer =
        json!({"ending": ending, "code": exit.code, "signal": exit.signal, "saved": exit.saved});
    Ok((answer, output.bytes))
}

pub async fn start(context: &JobContext, request: CommandRequest) -> Result<Command> {
    // The grants may have changed while the command awaited its approval.
    let posting = context.claim.posting(&context.thread.services).await?;
    let streams = request.streams;
    let wanted = |shell| Message::Shell { posting, streams, shell };
    let shell = context.thread.address.ask(wanted).await?;
    shell.run(request).await
}

async fn show_progress<Never>(context: &JobContext, command: &Command) -> Never {
    let limit = PROGRESS_BYTES.min(context.thread.services.settings.limits.reply_bytes / 8);
    let mut shown = String::new();
    loop {
        command.readable().await;
        sleep(PROGRESS_INTERVAL).await;
        let output = command.peek(limit);
        if output != shown {
            context.job.show_progress(&output);
            shown = output;
        }
    }
}

/// Makes a process of the children that the command left. Returns the note that tells the model.
async fn adopt(context: &JobContext, command: Command, children: &[String]) -> String {
    let title = children.join("; ");
    let named: String = title.chars().take(NAMED_CHARACTERS).collect();
    let streams = Streams::OutputOnly;
    match context.thread.address.ask(|id| Message::AddProcess { command, title, streams, id }).await
    {
        Ok(id) => format!("Still running as process_id {id}: {named}"),
        Err(refusal) => format!("Its background children were stopped. {refusal}"),
    }
}
