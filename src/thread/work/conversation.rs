//! One call of a worker: sent once, answered as it asks, and stopped by a cancel or by force.

use anyhow::Result;
use bytes::Bytes;
use serde_json::{Map, Value};
use tokio::time::sleep;

use super::commit::Commits;
use super::context::{JobContext, WorkerCall, stopped};
use super::reach::reach;
use super::run::run;
use super::secrecy::judge_showing;
use super::standing::Ground;
use crate::frames;
use crate::tasks::{blocking, blocking_if_large};
use crate::thread::job::{CANCEL_GRACE, PermissionRequest, WorkReport};
use crate::thread::message::Message;
use crate::tools::budget::{rough_size, rough_value_size};
use crate::worker::protocol::{Done, ToWorker, WorkerRequest};
use crate::worker::{Incoming, Route};

const FRESH_WORKER: &str = "This ran in a fresh worker: the last one died. Nothing was retried.";

/// Has the worker run its `handler`. Gives the report, and the size of its JSON.
pub async fn converse(
    context: &mut JobContext,
    handler: &'static str,
    input: Map<String, Value>,
) -> Result<(WorkReport, usize)> {
    let job = context.job.clone();
    let posting = &context.claim.posting(&context.thread.services).await?;
    context.obey(posting)?;
    context.notes.extend(context.claim.take_restart_notice());
    context.thread.outfit.sponsor.follow(&context.claim);
    let wanted = |worker| Message::Worker { posting: posting.clone(), worker };
    let (worker, is_fresh) = context.thread.address.ask(wanted).await?;
    if is_fresh {
        context.notes.push(FRESH_WORKER.to_owned());
    }
    let id = job.id.clone();
    let secret_files = context.claim.secrets.identities();
    let host_rules = context.host.as_ref().map(|host| host.rules());
    let call = blocking_if_large(rough_size(&input), move || {
        let call = ToWorker::Call {
            job: &id,
            tool: handler,
            input: &input,
            secret_files: &secret_files,
            host_rules: host_rules.as_deref(),
        };
        frames::encode(&call, &[])
    });
    let call = context.unless_stopped(call).await??;
    let mut route = worker.clone().route(&job.id);
    worker.send_frame(call);

    let enforce_stop = async {
        job.stopping.cancelled().await;
        worker.send(&ToWorker::Cancel { job: &job.id });
        sleep(CANCEL_GRACE).await;
        let seconds = CANCEL_GRACE.as_secs();
        worker.tree.stop(format!("the worker did not confirm a cancel in {seconds} s"));
        std::future::pending().await
    };
    let mut commits = Commits::default();
    let mut call = WorkerCall { context, posting, worker: &worker.tree };
    let last = tokio::select! {
        biased;
        never = enforce_stop => never,
        last = attend(&mut call, &mut route, &mut commits) => last,
    };
    let (done, bytes) = last.unwrap_or_else(|| (lost(&call), 0));
    if matches!(handler, "grep" | "glob") {
        context.claim.index.after_search();
    }
    if let Some(seen) = done.seen {
        context.thread.read_versions.remember(seen.path, seen.version);
    }
    let Done { result, error, notes, .. } = done;
    Ok((WorkReport { result, error, notes, saved: !commits.saved.is_empty(), exit: None }, bytes))
}

/// The last frame and its size, or nothing if the worker went first.
async fn attend(
    call: &mut WorkerCall<'_>,
    route: &mut Route,
    commits: &mut Commits,
) -> Option<(Done, usize)> {
    loop {
        let (request, contents) = match route.receive().await? {
            Incoming::Done { done, bytes } => return Some((done, bytes)),
            Incoming::Request { request, contents } => (request, contents),
        };
        let (value, contents, error) = match serve(call, commits, request, contents).await {
            Ok((value, contents)) => (value, contents, None),
            Err(error) => (Value::Null, Vec::new(), Some(format!("{error:#}"))),
        };
        let job = call.context.job.id.clone();
        let answer = blocking_if_large(rough_value_size(&value), move || {
            frames::encode(&ToWorker::Answer { job: &job, value, error }, &contents)
        });
        match answer.await {
            Ok(frame) => route.worker.send_frame(frame),
            Err(error) => call.worker.stop(format!("a frame could not be made: {error:#}")),
        }
    }
}

/// The answer, and the bytes that go with it.
async fn serve(
    call: &mut WorkerCall<'_>,
    commits: &mut Commits,
    request: WorkerRequest,
    contents: Bytes,
) -> Result<(Value, Vec<u8>)> {
    if call.context.job.stopping.is_cancelled() {
        return Err(stopped());
    }
    let value = match request {
        WorkerRequest::Run(command) => return run(call, command).await,
        WorkerRequest::Commit(commit) => commits.commit(call, commit, contents).await?,
        WorkerRequest::Ask { permission, patterns, metadata, commands } => {
            let request = PermissionRequest::new(&permission, patterns, metadata);
            let ground = commands.map_or(Ground::Rules, Ground::Commands);
            call.unless_lost(async |context| context.ask_on(ground, request).await).await??;
            Value::Null
        }
        WorkerRequest::Reach { url, ruled } => {
            let posting = call.posting;
            call.unless_lost(async |context| reach(context, posting, &url, ruled).await).await??
        }
        WorkerRequest::Show(show) => {
            call.unless_lost(async |context| judge_showing(context, show).await).await??;
            Value::Null
        }
        WorkerRequest::Formatted => {
            commits.note_formatting(call).await;
            Value::Null
        }
        WorkerRequest::Narrow(query) => {
            let index = call.context.claim.index.clone();
            blocking(move || index.narrow(&query)).await.into()
        }
        WorkerRequest::Decode { charset } => {
            let encoding = encoding_rs::Encoding::for_label_no_replacement(charset.as_bytes());
            blocking(move || encoding.map(|encoding| encoding.decode(&contents).0).into()).await
        }
    };
    Ok((value, Vec::new()))
}

fn lost(call: &WorkerCall) -> Done {
    let job = &call.context.job;
    if !job.stopping.is_cancelled() {
        tracing::warn!(job = %job.id, "a job lost its worker");
    }
    let cause = call.worker.cause().unwrap_or("the worker is gone");
    let error = format!(
        "The job did not finish: {cause}. It was not retried, and may have had some effect."
    );
    Done { error: Some(error), ..Done::default() }
}
