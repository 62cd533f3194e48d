//! A job's work from start to end: the kind of tool decides who does it, and the result is masked
//! and cut to fit.

use std::sync::Arc;

use anyhow::{Result, ensure};
use serde_json::{Map, Value, json};

use super::context::{Assignment, JobContext};
use super::conversation::converse;
use super::host_call::call_host;
use super::process_tools;
use super::secrecy::{mask_report, refuse_placeholders};
use super::unsandboxed::run_unsandboxed;
use crate::tasks::blocking_if_large;
use crate::thread::briefing;
use crate::thread::job::{Job, WorkReport};
use crate::tools::budget::{self, ENVELOPE_BYTES};
use crate::tools::{Control, Kind, Tool, ToolResult, clip};

const MAX_NOTES: usize = 6;
const NOTE_BYTES: usize = 400;

pub async fn perform(assignment: Assignment, job: Arc<Job>) -> WorkReport {
    let Assignment { thread, claim, permits, input, audience } = assignment;
    let tool = job.tool;
    let reply_bytes = thread.services.settings.limits.reply_bytes;
    let mut context = JobContext::new(thread, claim, job, permits);
    context.audience = audience;
    let (mut report, result_bytes) = match carry_out(&mut context, input).await {
        Ok(outcome) => outcome,
        Err(error) => (WorkReport::failure(format!("{error:#}")), 0),
    };
    report.notes.splice(..0, context.notes);
    report.exit = context.exit;
    if let Some(result) = &report.result {
        context.claim.secrets.learn_output(context.claim.root(), &result.output).await;
    }
    let mask = context.claim.secrets.current_mask().await;
    if mask.is_empty() || context.may_show_secrets {
        let fitting = move || fit(report, result_bytes, tool, reply_bytes);
        return blocking_if_large(result_bytes, fitting).await;
    }
    blocking_if_large(result_bytes, move || {
        mask_report(&mask, &mut report);
        let masked_bytes = budget::size(&report.result);
        fit(report, masked_bytes, tool, reply_bytes)
    })
    .await
}

/// Also gives the size of the result's JSON, or more.
async fn carry_out(
    context: &mut JobContext,
    input: Map<String, Value>,
) -> Result<(WorkReport, usize)> {
    let tool = context.job.tool;
    let is_halted = context.host.as_ref().is_some_and(|host| host.halt.is_cancelled());
    ensure!(!is_halted, "Nothing was done: the user rejected a request, which ends this turn.");
    let mask = context.unless_stopped(context.claim.secrets.current_mask()).await?;
    refuse_placeholders(&mask, tool, &input)?;
    let result = match tool.kind {
        Kind::Unsandboxed => run_unsandboxed(context, input).await?,
        Kind::Host => call_host(context, input).await?,
        Kind::ProcessStart => process_tools::start(context, input).await?,
        Kind::ProcessIo => process_tools::exchange(context, input).await?,
        Kind::ProcessStop => process_tools::stop(context, input).await?,
        Kind::Control(Control::ProjectOpen) => brief(context).await,
        _ => return converse(context, tool.name, input).await,
    };
    let bytes = budget::size(&result);
    Ok((WorkReport { result: Some(result), ..WorkReport::default() }, bytes))
}

/// Only as a call of a batch is the brief a job.
async fn brief(context: &JobContext) -> ToolResult {
    let JobContext { thread, claim, audience, .. } = context;
    let processes = thread.overview.borrow().processes.iter().map(|it| it.summary()).collect();
    let host = context.host.as_ref().map(|host| host.rules());
    let brief =
        briefing::compose(claim, &thread.services, processes, audience.brief, host.as_deref())
            .await;
    ToolResult::new("The project's brief".to_owned(), brief, json!({}))
}

fn fit(mut report: WorkReport, result_bytes: usize, tool: &Tool, reply_bytes: usize) -> WorkReport {
    let note_bytes = NOTE_BYTES.min(reply_bytes / 32);
    report.notes = report.notes.iter().take(MAX_NOTES).map(|note| clip(note, note_bytes)).collect();
    report.error = report.error.map(|error| clip(&error, reply_bytes / 8));
    let room = reply_bytes - budget::size(&(&report.notes, &report.error));
    if let Some(result) = &mut report.result
        && result_bytes > room - ENVELOPE_BYTES
    {
        budget::fit_result(tool, result, room);
    }
    report
}
