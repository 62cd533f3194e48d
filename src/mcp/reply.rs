//! Turns jobs into results. The text and the structured form are each enough to carry on, and each
//! fits the budget.

use std::sync::Arc;

use rmcp::model::{CallToolResult, ContentBlock, ResourceContents};
use serde_json::{Map, Value, json};

use crate::refusal::Refusal;
use crate::thread::{Addressee, Job, JobStatus, JobView, ProcessSummary};
use crate::tools::{Attachment, Control, Kind, ToolResult, clip, fit};

const PROGRESS_BYTES: usize = 200;

fn result(text: String, mut structured: Value, is_error: bool, budget: usize) -> CallToolResult {
    fit(&mut structured, budget);
    let mut result = CallToolResult::success(vec![ContentBlock::text(text)]);
    result.structured_content = Some(structured);
    result.is_error = Some(is_error);
    result
}

pub fn refusal(refusal: &Refusal, budget: usize) -> CallToolResult {
    let message = clip(&refusal.to_string(), budget / 2);
    result(message.clone(), json!({"error": message}), true, budget)
}

pub fn data(mut value: Value, budget: usize) -> CallToolResult {
    // As text, its quotes are escaped once more.
    fit(&mut value, budget * 3 / 4);
    result(value.to_string(), value, false, budget)
}

/// `addressee` is who can answer its request, as far as this caller is concerned.
pub fn job(job: &Job, addressee: Option<Addressee>, budget: usize) -> CallToolResult {
    let view = job.view();
    let is_error = matches!(view.status, JobStatus::Failed | JobStatus::Cancelled);
    let mut reply = result(text(&view, addressee, budget), json!(view), is_error, budget);
    let attachments = view.result.iter().flat_map(|result| &result.attachments).enumerate();
    reply.content.extend(
        attachments.filter_map(|(index, attachment)| content(attachment, &view.job_id, index)),
    );
    reply
}

/// A process's output and state; or the job, if that is not all there is to say.
pub fn process(process_job: &Job, addressee: Option<Addressee>, budget: usize) -> CallToolResult {
    let view = process_job.view();
    let Some(report) = view.result.as_ref().filter(|_| view.status == JobStatus::Completed) else {
        return job(process_job, addressee, budget);
    };
    let mut structured = report.metadata.as_object().cloned().unwrap_or_default();
    structured.insert("output".to_owned(), report.output.clone().into());
    structured.extend((!view.notes.is_empty()).then(|| ("notes".to_owned(), json!(view.notes))));
    result(text(&view, None, budget), structured.into(), false, budget)
}

/// Newest last. If they do not all fit, the oldest are left out.
pub fn jobs(jobs: &[Arc<Job>], processes: &[ProcessSummary], budget: usize) -> CallToolResult {
    let summary = |job: &Arc<Job>| {
        let view = job.view();
        let mut summary = json!(JobView {
            result: None,
            progress: None,
            question: None,
            scope: None,
            notes: vec![],
            ..view
        });
        if let Some(question) = &job.view().question {
            let request = &question.brief;
            summary["permission"] = json!({"id": request.id, "permission": request.permission});
        }
        summary
    };
    let mut list =
        json!({"jobs": jobs.iter().rev().map(summary).collect::<Vec<_>>(), "processes": processes});
    fit(&mut list, budget * 3 / 4);
    list["jobs"].as_array_mut().into_iter().for_each(|jobs| jobs.reverse());
    data(list, budget)
}

pub fn requests(jobs: &[Arc<Job>], budget: usize) -> CallToolResult {
    let request = |job: &Arc<Job>| {
        let view = job.view();
        let request = view.question?.brief;
        let mut fields = Map::from_iter([
            ("job_id".to_owned(), json!(view.job_id)),
            ("tool".to_owned(), json!(view.tool)),
        ]);
        fields.insert("permission_id".to_owned(), json!(request.id));
        fields.extend(json!(request).as_object()?.clone());
        Some(fields)
    };
    data(json!({"requests": jobs.iter().filter_map(request).collect::<Vec<_>>()}), budget)
}

/// One line for a progress notification.
pub fn progress(view: &JobView) -> String {
    let last_line =
        view.progress.as_ref().and_then(|progress| progress.output.trim_end().lines().next_back());
    let state = format!("{} is {}", view.job_id, view.status.name());
    last_line.map_or(state.clone(), |line| format!("{state}: {}", clip(line, PROGRESS_BYTES)))
}

fn text(view: &JobView, addressee: Option<Addressee>, budget: usize) -> String {
    let id = &view.job_id;
    let request = view.question.as_ref().map(|question| &question.brief);
    let [answer, wait, cancel] =
        [Control::Reply, Control::JobResult, Control::JobCancel].map(Control::name);
    let mut lines: Vec<String> = Vec::new();
    match (&view.result, request, &view.progress) {
        (Some(result), ..) if matches!(view.tool.kind, Kind::ProcessIo | Kind::ProcessStop) => {
            lines.extend(process_lines(result))
        }
        (Some(result), ..) => lines.push(result.output.clone()),
        (_, Some(request), _) => lines.push(clip(&request.detail(), budget / 2)),
        (.., Some(progress)) => lines.push(progress.output.to_string()),
        _ => {}
    }
    lines.extend(view.error.iter().chain(&view.notes).cloned());
    lines.extend(match (request, addressee) {
        _ if view.status.is_final() => None,
        (Some(request), Some(Addressee::Client)) => Some(format!(
            "Needs {} permission. Answer with {answer}: job_id {id}, permission_id {}.",
            request.permission, request.id
        )),
        (Some(request), Some(Addressee::Person)) => Some(format!(
            "Only the user can give this {} permission. Ask them to run `notioncode approve {}`. \
             Wait with {wait}: job_id {id}.",
            request.permission, request.id
        )),
        (Some(request), _) => Some(format!(
            "Needs {} permission from the user ({}). Wait with {wait}: job_id {id}.",
            request.permission, request.id
        )),
        _ => Some(format!(
            "Still {}. Wait with {wait}, or use {cancel}: job_id {id}.",
            view.status.name()
        )),
    });
    let mut lines = lines.into_iter();
    let first = lines.next().unwrap_or_default();
    lines.fold(
        first,
        |text, line| if text.ends_with('\n') { text + &line } else { format!("{text}\n{line}") },
    )
}

fn process_lines(report: &ToolResult) -> impl Iterator<Item = String> {
    let metadata = &report.metadata;
    let gap = metadata["gap"]
        .as_u64()
        .map(|bytes| format!("[{bytes} bytes of older output were dropped]"));
    let state = match (metadata["running"] == true, metadata["signal"].as_str()) {
        (true, _) if report.output.is_empty() => "[No new output. Still running.]".to_owned(),
        (true, _) => "[Still running.]".to_owned(),
        (false, Some(signal)) => format!("[Ended by {signal}.]"),
        (false, None) => metadata["exit"]
            .as_i64()
            .map_or("[Ended.]".to_owned(), |exit| format!("[Ended with exit status {exit}.]")),
    };
    gap.into_iter()
        .chain(Some(report.output.clone()).filter(|output| !output.is_empty()))
        .chain([state])
}

fn content(attachment: &Attachment, job_id: &str, index: usize) -> Option<ContentBlock> {
    let (Attachment { mime, .. }, (_, base64)) =
        (attachment, attachment.url.split_once(";base64,")?);
    Some(if mime.starts_with("image/") {
        ContentBlock::image(base64, mime)
    } else {
        let uri = format!("notioncode://jobs/{job_id}/attachments/{index}");
        ContentBlock::resource(ResourceContents::blob(base64, uri).with_mime_type(mime))
    })
}
