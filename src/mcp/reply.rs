//! Turns jobs into results. The text and the structured form are each enough to carry on, and each
//! fits the budget.

use std::sync::Arc;

use rmcp::model::{CallToolResult, ContentBlock, ResourceContents};
use serde_json::{Map, Value, json};

use super::recipient::Recipient;
use crate::refusal::Refusal;
use crate::thread::{Addressee, Job, JobStatus, JobView, ProcessSummary, Question};
use crate::tools::{Attachment, Control, Kind, ToolResult, budget, clip, fit};

const PROGRESS_BYTES: usize = 200;
const TITLE_BYTES: usize = 80;

/// `structured` is made only for a program.
pub fn result(
    text: String,
    structured: impl FnOnce() -> Value,
    is_error: bool,
    recipient: &Recipient,
) -> CallToolResult {
    let mut result = CallToolResult::success(vec![ContentBlock::text(text)]);
    if recipient.is_program {
        let mut structured = structured();
        fit(&mut structured, recipient.page_bytes);
        result.structured_content = Some(structured);
    }
    result.is_error = Some(is_error);
    result
}

pub fn refusal(refusal: &Refusal, recipient: &Recipient) -> CallToolResult {
    let message = clip(&refusal.to_string(), recipient.page_bytes / 2);
    result(message.clone(), || json!({"error": message}), true, recipient)
}

pub fn data(mut value: Value, recipient: &Recipient) -> CallToolResult {
    // As text, its quotes are escaped once more.
    fit(&mut value, recipient.page_bytes * 3 / 4);
    result(value.to_string(), || value, false, recipient)
}

/// `addressee` is who can answer its request, as far as this caller is concerned.
pub fn job(job: &Job, addressee: Option<Addressee>, recipient: &Recipient) -> CallToolResult {
    let whole = job.view();
    let view = recipient.adapt(whole.clone());
    let is_error = matches!(view.status, JobStatus::Failed | JobStatus::Cancelled);
    let structured = || {
        let mut structured = json!(view);
        if let Some(next) = next_step(&view, addressee) {
            structured["next"] = next.into();
        }
        structured
    };
    let text = text(&view, addressee, recipient.page_bytes);
    let mut reply = result(text, structured, is_error, recipient);
    let attachments = whole.result.iter().flat_map(|result| &result.attachments).enumerate();
    reply.content.extend(
        attachments.filter_map(|(index, attachment)| content(attachment, &view.job_id, index)),
    );
    reply
}

/// A process's output and state; or the job, if that is not all there is to say.
pub fn process(
    process_job: &Job,
    addressee: Option<Addressee>,
    recipient: &Recipient,
) -> CallToolResult {
    let view = recipient.adapt(process_job.view());
    let Some(report) = view.result.as_ref().filter(|_| view.status == JobStatus::Completed) else {
        return job(process_job, addressee, recipient);
    };
    let structured = || {
        let mut fields = report.metadata.as_object().cloned().unwrap_or_default();
        fields.insert("output".to_owned(), report.output.clone().into());
        fields.extend((!view.notes.is_empty()).then(|| ("notes".to_owned(), json!(view.notes))));
        fields.into()
    };
    result(text(&view, None, recipient.page_bytes), structured, false, recipient)
}

/// Newest last. If they do not all fit, the oldest are left out.
pub fn jobs(
    jobs: &[Arc<Job>],
    processes: &[ProcessSummary],
    recipient: &Recipient,
) -> CallToolResult {
    if !recipient.is_program {
        let lines = jobs.iter().map(|job| job_line(&job.view()));
        let lines = lines.chain(processes.iter().map(process_line));
        return listing(lines, "No jobs or processes.", recipient);
    }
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
        add_exit(&mut summary, job.view().exit.as_deref());
        if let Some(question) = &job.view().question {
            let request = &question.brief;
            summary["permission"] = json!({"id": request.id, "permission": request.permission});
        }
        summary
    };
    let with_exit = |process: &ProcessSummary| {
        let mut summary = json!(process);
        add_exit(&mut summary, process.exit.as_deref());
        summary
    };
    let processes: Vec<_> = processes.iter().map(with_exit).collect();
    let mut list =
        json!({"jobs": jobs.iter().rev().map(summary).collect::<Vec<_>>(), "processes": processes});
    fit(&mut list, recipient.page_bytes * 3 / 4);
    list["jobs"].as_array_mut().into_iter().for_each(|jobs| jobs.reverse());
    data(list, recipient)
}

pub fn requests(jobs: &[Arc<Job>], recipient: &Recipient) -> CallToolResult {
    if !recipient.is_program {
        let views = jobs.iter().map(|job| job.view());
        let waiting: Vec<_> = views.filter(|view| view.question.is_some()).collect();
        let share = recipient.page_bytes / waiting.len().max(1);
        let entry = |view: &JobView| {
            text(view, view.question.as_ref().map(|question| question.addressee), share)
        };
        return listing(waiting.iter().map(entry), "No request is waiting.", recipient);
    }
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
    data(json!({"requests": jobs.iter().filter_map(request).collect::<Vec<_>>()}), recipient)
}

/// The last entries that fit, for a chat client.
fn listing(
    entries: impl DoubleEndedIterator<Item = String>,
    if_empty: &str,
    recipient: &Recipient,
) -> CallToolResult {
    let mut used = 0;
    let fits = |entry: &String| {
        used += budget::size(entry);
        used <= recipient.page_bytes
    };
    let mut shown: Vec<_> = entries.rev().take_while(fits).collect();
    shown.reverse();
    let text = if shown.is_empty() { if_empty.to_owned() } else { shown.join("\n") };
    result(text, Value::default, false, recipient)
}

fn job_line(view: &JobView) -> String {
    let exit = exit_words(view.exit.as_deref());
    let line = format!("{} {} {}{exit}", view.job_id, view.tool.name, view.status.name());
    match view.result.as_ref().and_then(|result| result.title.lines().next()) {
        Some(title) => format!("{line}: {}", clip(title, TITLE_BYTES)),
        None => line,
    }
}

fn process_line(process: &ProcessSummary) -> String {
    let state = if process.running { "running" } else { "ended" };
    let command = process.command.lines().next().unwrap_or_default();
    let exit = exit_words(process.exit.as_deref());
    format!("{} {state}{exit}: {}", process.process_id, clip(command, TITLE_BYTES))
}

/// `exit` is a status, or a signal's name.
fn add_exit(summary: &mut Value, exit: Option<&str>) {
    let Some(exit) = exit else { return };
    match exit.parse::<i64>() {
        Ok(status) => summary["exit"] = status.into(),
        Err(_) => summary["signal"] = exit.into(),
    }
}

fn exit_words(exit: Option<&str>) -> String {
    exit.map(|exit| format!(", exit {exit}")).unwrap_or_default()
}

/// One line for a progress notification.
pub fn progress(view: &JobView) -> String {
    let last_line =
        view.progress.as_ref().and_then(|progress| progress.output.trim_end().lines().next_back());
    let state = format!("{} is {}", view.job_id, view.status.name());
    last_line.map_or(state.clone(), |line| format!("{state}: {}", clip(line, PROGRESS_BYTES)))
}

fn text(view: &JobView, addressee: Option<Addressee>, budget: usize) -> String {
    joined([report(view, budget)].into_iter().chain(next_step(view, addressee)))
}

/// All that there is to say of a job, but the next step.
pub fn report(view: &JobView, budget: usize) -> String {
    let request = view.question.as_ref().map(|question| &question.brief);
    let mut lines: Vec<String> = Vec::new();
    match (&view.result, request, &view.progress) {
        (Some(result), ..) if view.tool.kind.is_process() => lines.extend(process_lines(result)),
        (Some(result), ..) => lines.push(result.output.clone()),
        (_, Some(request), _) => lines.push(clip(&request.detail(), budget / 2)),
        (.., Some(progress)) => lines.push(progress.output.to_string()),
        _ => {}
    }
    lines.extend(view.error.iter().chain(&view.notes).cloned());
    joined(lines.into_iter())
}

fn joined(lines: impl Iterator<Item = String>) -> String {
    let mut lines = lines.skip_while(String::is_empty);
    let first = lines.next().unwrap_or_default();
    lines.fold(
        first,
        |text, line| if text.ends_with('\n') { text + &line } else { format!("{text}\n{line}") },
    )
}

/// What the caller should do about a job that is not over.
pub fn next_step(view: &JobView, addressee: Option<Addressee>) -> Option<String> {
    if view.status.is_final() {
        return None;
    }
    let id = &view.job_id;
    let request = view.question.as_ref().map(|question| &question.brief);
    let how = view.question.as_ref().map(Question::how_to_answer).unwrap_or_default();
    let [answer, wait, cancel] =
        [Control::Reply, Control::JobResult, Control::JobCancel].map(Control::name);
    Some(match (request, addressee) {
        (Some(request), Some(Addressee::Client)) => format!(
            "Needs {} permission. Answer with {answer}: job_id {id}, permission_id {}.",
            request.permission, request.id
        ),
        (Some(request), Some(Addressee::Person)) => format!(
            "Only the user can give this {} permission. Ask them to {how}. Wait with {wait}: \
             job_id {id}.",
            request.permission
        ),
        (Some(request), _) => format!(
            "Needs {} permission from the user, who can {how}. Wait with {wait}: job_id {id}.",
            request.permission
        ),
        _ => {
            format!("Still {}. Wait with {wait}, or use {cancel}: job_id {id}.", view.status.name())
        }
    })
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
    let has_state = metadata.get("running").is_some();
    let started = report.process_id.as_ref().filter(|_| has_state);
    let started = started.map(|id| format!("Started, as process_id {id}"));
    let unread = metadata["unread"].as_u64().map(|bytes| {
        format!("[{bytes} more bytes did not fit. Read them with {}.]", Kind::ProcessIo.tool().name)
    });
    started
        .into_iter()
        .chain(gap)
        .chain(Some(report.output.clone()).filter(|output| !output.is_empty()))
        .chain(unread)
        .chain(has_state.then_some(state))
}

pub fn content(attachment: &Attachment, job_id: &str, index: usize) -> Option<ContentBlock> {
    let (Attachment { mime, .. }, (_, base64)) =
        (attachment, attachment.url.split_once(";base64,")?);
    Some(if mime.starts_with("image/") {
        ContentBlock::image(base64, mime)
    } else {
        let uri = format!("notioncode://jobs/{job_id}/attachments/{index}");
        ContentBlock::resource(ResourceContents::blob(base64, uri).with_mime_type(mime))
    })
}
