//! Starts a batch. Its work starts an ordinary job for each call, and follows them.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use serde_json::{Map, Value, json};

use super::audience::Audience;
use super::batches::{Batch, RequestKey};
use super::handle::Thread;
use super::job::{Decision, Job, JobStatus, JobView, WorkReport};
use super::message::Message;
use crate::refusal::Refusal;
use crate::scope::Scope;
use crate::tasks::blocking_if_large;
use crate::tools::budget::rough_size;
use crate::tools::{Kind, Tool, ToolResult};

pub struct BatchCall {
    pub tool: &'static Tool,
    /// It fits the tool's schema.
    pub input: Map<String, Value>,
}

pub struct BatchOrder {
    /// `opencode_batch` or `opencode_batch_read`.
    pub tool: &'static Tool,
    pub calls: Vec<BatchCall>,
    pub request_id: Option<String>,
}

pub struct StartedBatch {
    pub job: Arc<Job>,
    /// Whether its `request_id` was used before, so that the job is the earlier batch's.
    pub is_repeat: bool,
}

/// `audience` is that of each call.
/// `last_check` runs only for a batch that this thread has not had.
pub async fn start_batch(
    thread: &Arc<Thread>,
    scope: &Scope,
    BatchOrder { tool, calls, request_id }: BatchOrder,
    audience: Audience,
    last_check: impl Future<Output = Result<(), Refusal>>,
) -> Result<StartedBatch, Refusal> {
    let bytes = calls.iter().map(|call| rough_size(&call.input)).sum();
    let (calls_hash, calls) = blocking_if_large(bytes, move || (hash(&calls), calls)).await;
    let key =
        request_id.map(|request_id| RequestKey { turn_id: scope.turn_id.clone(), request_id });

    let _one_at_a_time = thread.batches.door.lock().await;
    if let Some(key) = &key
        && let Some(earlier) = thread.batches.repeated(key, calls_hash)?
    {
        return Ok(StartedBatch { job: earlier.job.clone(), is_repeat: true });
    }
    thread.batches.require_room()?;
    last_check.await?;
    thread.require_open(scope)?;
    let owner = thread.clone();
    let work = Box::new(move |job| {
        let tools = calls.iter().map(|call| call.tool).collect();
        let batch = Arc::new(Batch::new(job, tools));
        owner.batches.add(&batch, key, calls_hash);
        async move { run(&owner, &batch, calls, audience).await }.boxed()
    });
    let observer = Box::new(|_, _: &Job, _: &JobView| {});
    let start = |job| Message::Start { tool, scope: scope.clone(), observer, work, job };
    Ok(StartedBatch { job: thread.belongings.address.ask(start).await?, is_repeat: false })
}

fn hash(calls: &[BatchCall]) -> u64 {
    let calls: Vec<_> = calls.iter().map(|call| (call.tool.name, &call.input)).collect();
    BuildHasherDefault::<DefaultHasher>::default().hash_one(calls)
}

async fn run(
    thread: &Thread,
    batch: &Batch,
    calls: Vec<BatchCall>,
    audience: Audience,
) -> WorkReport {
    let is_in_order = batch.job.tool.kind == Kind::Batch;
    let limits = &thread.belongings.services.settings.limits;
    let width = if is_in_order { 1 } else { limits.jobs_per_thread };
    let mut open = FuturesUnordered::new();
    let mut refusal = None;
    for BatchCall { tool, input } in calls {
        let ended = if open.len() == width { open.next().await } else { None };
        let must_stop = is_in_order && ended.as_ref().is_some_and(ends_batch);
        if must_stop || batch.job.stopping.is_cancelled() {
            break;
        }
        match thread.start(&batch.job.scope, tool, input, audience).await {
            Ok(job) => {
                batch.started.send_modify(|jobs| jobs.push(job.clone()));
                open.push(follow(&batch.job, job));
            }
            Err(error) => {
                refusal = Some(error.to_string());
                break;
            }
        }
    }
    open.count().await;
    report(batch, refusal)
}

/// Waits for the job's end, and passes a cancel of the batch on to it.
async fn follow(whole: &Job, job: Arc<Job>) -> JobView {
    let mut changes = job.watch();
    let is_over = |view: &JobView| view.status.is_final();
    if whole.stopping.run_until_cancelled(changes.wait_for(is_over)).await.is_none() {
        job.cancel("its batch was cancelled");
        // It fails only if the thread has closed, which ends the job too.
        let _ = changes.wait_for(is_over).await;
    }
    job.view()
}

/// Whether the call did less than the next may count on.
fn ends_batch(view: &JobView) -> bool {
    let field = |name| view.result.as_ref().and_then(|result| result.metadata.get(name));
    // A command that was killed or timed out has a null for its exit.
    let has_failed = field("exit").is_some_and(|exit| exit != 0);
    let is_cut_short = has_failed || field("unmet").is_some() || field("refused").is_some();
    let was_asked_for = view.tool.kind == Kind::ProcessStop;
    let lacked_a_yes = view.was_refused || view.decision == Some(Decision::Unanswered);
    view.status != JobStatus::Completed || lacked_a_yes || (is_cut_short && !was_asked_for)
}

/// As for one command, a non-zero exit is no failure. Reads fail only if they all do.
fn report(batch: &Batch, refusal: Option<String>) -> WorkReport {
    let steps = batch.steps();
    let failures = steps.iter().filter(|job| job.status() != JobStatus::Completed).count();
    let tolerated = if batch.job.tool.kind == Kind::Batch { 0 } else { batch.tools.len() - 1 };
    let error = refusal.or_else(|| (failures > tolerated).then(|| "A call failed.".to_owned()));
    let names: Vec<_> = batch.tools.iter().map(|tool| tool.name).collect();
    let output = format!("{} of {} calls ran.", steps.len(), names.len());
    let result = Some(ToolResult::new(names.join(", "), output, json!({})));
    WorkReport { result, error, ..WorkReport::default() }
}
