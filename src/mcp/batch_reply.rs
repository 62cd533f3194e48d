//! Turns a batch into one result, in which its calls share the page fairly.

use std::sync::Arc;

use rmcp::model::{CallToolResult, ContentBlock};
use serde_json::{Value, json};

use super::recipient::Recipient;
use super::reply;
use crate::thread::{Addressee, Batch, Job, JobStatus, JobView, Progress};
use crate::tools::budget::{ENVELOPE_BYTES, fit_result, size};
use crate::tools::{Control, ToolResult, clip, fair_shares, fit};

/// For the lines after the last call.
const CLOSING_BYTES: usize = 1024;
/// For a call's heading, and the line that says where the rest of it is.
const FRAME_BYTES: usize = 130;
/// For the fields of one job in the structured form.
const FIELDS_BYTES: usize = 1024;
/// With less, an output is cut with no regard for its lines or its end.
const SMALLEST_CAREFUL_CUT: usize = 700;
const TITLE_BYTES: usize = 100;

pub struct BatchReply<'a> {
    pub batch: &'a Batch,
    /// Who can answer a job's request, as far as this caller is concerned.
    pub addressee: &'a (dyn Fn(&Job) -> Option<Addressee> + Sync),
    pub recipient: &'a Recipient,
    /// How many calls' results the caller has had. The text leaves those out.
    pub seen: usize,
    /// For all of its images and PDFs together.
    pub attachment_bytes: usize,
}

struct Step {
    /// From 1.
    number: usize,
    view: JobView,
    text: String,
    is_cut: bool,
}

impl BatchReply<'_> {
    pub fn render(&self) -> CallToolResult {
        // The whole comes first: if it is over, so is each of its calls.
        let mut whole = self.batch.job.view();
        let jobs = self.batch.steps();
        let mut steps: Vec<_> = (1..).zip(&jobs).map(|(it, job)| self.step(it, job)).collect();
        let shown_from = if self.recipient.is_program { 0 } else { self.seen };
        self.share_page(&mut steps[shown_from..]);
        let attachments = self.attachments(&jobs[shown_from..], &mut steps[shown_from..]);

        let held = steps.iter().position(|step| !step.view.status.is_final());
        let held = held.filter(|index| steps[*index].view.question.is_some());
        if let Some(index) = held.filter(|_| whole.status == JobStatus::Running) {
            whole.status = JobStatus::AwaitingPermission;
            whole.question.clone_from(&steps[index].view.question);
        }
        let next = reply::next_step(&whole, held.and_then(|index| (self.addressee)(&jobs[index])));
        let mut lines: Vec<_> = steps[shown_from..].iter().map(Step::framed).collect();
        let is_explained = steps.iter().any(|step| step.view.error.is_some());
        let not_run = &self.batch.tools[steps.len()..];
        lines.extend(whole.error.clone().filter(|_| !is_explained));
        lines.extend(not_run_line(&whole, steps.len(), not_run.len()));
        lines.extend(next.clone());

        let is_error = matches!(whole.status, JobStatus::Failed | JobStatus::Cancelled);
        let structured = || {
            let mut structured = json!(whole);
            structured["results"] = steps.iter().map(Step::structured).collect();
            structured["not_run"] = not_run.len().into();
            if let Some(next) = next {
                structured["next"] = next.into();
            }
            structured
        };
        let text = clip(&lines.join("\n"), self.recipient.page_bytes - 2);
        let mut result = reply::result(text, structured, is_error, self.recipient);
        result.content.extend(attachments);
        result
    }

    fn step(&self, number: usize, job: &Job) -> Step {
        let view = self.recipient.adapt(job.view());
        let text = reply::report(&view, self.recipient.page_bytes);
        Step { number, view, text, is_cut: false }
    }

    fn share_page(&self, steps: &mut [Step]) {
        let page = self.recipient.page_bytes;
        let each = FRAME_BYTES + if self.recipient.is_program { FIELDS_BYTES } else { 0 };
        let room = page.saturating_sub(CLOSING_BYTES + each * steps.len());
        let needs: Vec<_> = steps.iter().map(|step| size(&step.text)).collect();
        let mut shares = fair_shares(&needs, room);
        if let Some(page_lines) = self.recipient.page_lines {
            let lines: Vec<_> = steps.iter().map(|step| step.text.lines().count()).collect();
            let line_shares = fair_shares(&lines, page_lines.saturating_sub(4 * steps.len()));
            for ((share, step), lines) in shares.iter_mut().zip(&*steps).zip(line_shares) {
                *share = step.bytes_for(lines).min(*share);
            }
        }
        for ((step, need), share) in steps.iter_mut().zip(needs).zip(shares) {
            if need > share {
                step.cut_to(share);
            }
        }
    }

    fn attachments(&self, jobs: &[Arc<Job>], steps: &mut [Step]) -> Vec<ContentBlock> {
        // Base64 takes four bytes for three.
        let mut room = self.attachment_bytes / 3 * 4 + FIELDS_BYTES;
        let mut blocks = Vec::new();
        for (job, step) in jobs.iter().zip(steps) {
            let Some(result) = job.view().result else { continue };
            for (index, attachment) in result.attachments.iter().enumerate() {
                match room.checked_sub(attachment.url.len()) {
                    Some(left) => {
                        room = left;
                        blocks.extend(reply::content(attachment, &job.id, index));
                    }
                    None => step.is_cut = true,
                }
            }
        }
        blocks
    }
}

impl Step {
    /// A share in which it has no more than this many lines, whichever end is kept.
    fn bytes_for(&self, lines: usize) -> usize {
        let all: Vec<_> = self.text.split_inclusive('\n').collect();
        let Some(dropped) = all.len().checked_sub(lines).filter(|dropped| *dropped > 0) else {
            return usize::MAX;
        };
        size(&all[..lines].concat()).min(size(&all[dropped..].concat()))
    }

    fn cut_to(&mut self, share: usize) {
        self.is_cut = true;
        let view = &mut self.view;
        let room = share.saturating_sub(size(&(&view.notes, &view.error)));
        if let Some(whole) = view.result.take() {
            let mut result = copy_of(&whole);
            if room >= SMALLEST_CAREFUL_CUT {
                fit_result(view.tool, &mut result, room + ENVELOPE_BYTES);
            } else {
                result.output = clip(&result.output, room);
            }
            view.result = Some(Arc::new(result));
        }
        view.progress = view.progress.take().map(|Progress { output }| Progress {
            output: output[output.ceil_char_boundary(output.len().saturating_sub(room))..].into(),
        });
        self.text = clip(&reply::report(view, share), share);
    }

    fn framed(&self) -> String {
        let Self { number, view, text, is_cut } = self;
        let heading = match view.status {
            JobStatus::Completed => format!("[{number} {}]", view.tool.name),
            status => format!("[{number} {}: {}]", view.tool.name, status.name()),
        };
        let rest = is_cut
            .then(|| format!("[Whole with {}: job_id {}]", Control::JobResult.name(), view.job_id));
        let lines = [Some(&*heading), Some(text.trim_end_matches('\n')), rest.as_deref()];
        lines.into_iter().flatten().filter(|line| !line.is_empty()).collect::<Vec<_>>().join("\n")
    }

    /// Metadata mostly repeats the output, so it gets little room.
    fn structured(&self) -> Value {
        let mut view = JobView { scope: None, ..self.view.clone() };
        view.result = view.result.map(|whole| {
            let mut result = copy_of(&whole);
            result.title = clip(&result.title, TITLE_BYTES);
            let is_clipped = fit(&mut result.metadata, FIELDS_BYTES * 2 / 3);
            if let Some(metadata) = result.metadata.as_object_mut().filter(|_| is_clipped) {
                metadata.insert("clipped".to_owned(), true.into());
            }
            Arc::new(result)
        });
        let mut structured = json!(view);
        if self.is_cut {
            structured["cut"] = true.into();
        }
        structured
    }
}

/// Without its attachments.
fn copy_of(result: &ToolResult) -> ToolResult {
    let ToolResult { title, output, metadata, process_id, .. } = result;
    let copy = ToolResult::new(title.clone(), output.clone(), metadata.clone());
    ToolResult { process_id: process_id.clone(), ..copy }
}

fn not_run_line(whole: &JobView, started: usize, left: usize) -> Option<String> {
    let calls = match left {
        0 => return None,
        1 => format!("Call {}", started + 1),
        _ => format!("Calls {} to {}", started + 1, started + left),
    };
    let fate = if whole.status.is_final() { "did not run" } else { "will follow" };
    Some(format!("{calls} {fate}."))
}
