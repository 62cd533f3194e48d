//! Turns a batch into one result, in which its calls share the page fairly.

use std::collections::BTreeSet;
use std::sync::Arc;

use rmcp::model::{CallToolResult, ContentBlock};
use serde_json::{Value, json};

use super::recipient::Recipient;
use super::reply;
use crate::thread::{Addressee, Batch, Job, JobStatus, JobView, Progress};
use crate::tools::budget::{ENVELOPE_BYTES, fit_result_with, size};
use crate::tools::{Control, Page, ToolResult, clip, fair_shares, fit};

/// For the lines after the last call.
const CLOSING_BYTES: usize = 1024;
/// For a call's heading, and the line that says where the rest of it is.
const FRAME_BYTES: usize = 130;
/// For the fields of one job in the structured form.
const FIELDS_BYTES: usize = 1024;
/// With less, an output is cut with no regard for its lines or its end.
const SMALLEST_CAREFUL_CUT: usize = 700;
const TITLE_BYTES: usize = 100;
const FRAME_LINES: usize = 4;
const REPEATED: &str = "Nothing ran again: this request_id was used before. This is that batch.";

pub struct BatchReply<'a> {
    pub batch: &'a Batch,
    /// Who can answer a job's request, as far as this caller is concerned.
    pub addressee: &'a (dyn Fn(&Job) -> Option<Addressee> + Sync),
    pub recipient: &'a Recipient,
    /// Whether it answers a repeated `request_id`.
    pub is_repeat: bool,
    /// False if the call was withdrawn, or ends in a form.
    pub will_arrive: bool,
    /// For all of its images and PDFs together.
    pub attachment_bytes: usize,
}

struct Step {
    /// From 1.
    number: usize,
    view: JobView,
    text: String,
    is_cut: bool,
    /// How to get the rest, if the text does not say.
    advice: Option<String>,
}

/// What each of `count` calls is sure to get of a reply.
pub fn least_share(recipient: &Recipient, count: usize) -> Page {
    room(recipient, count).divided(count)
}

fn room(recipient: &Recipient, count: usize) -> Page {
    let each = FRAME_BYTES + if recipient.is_program { FIELDS_BYTES } else { 0 };
    recipient.page().less(CLOSING_BYTES + each * count, FRAME_LINES * count)
}

impl BatchReply<'_> {
    pub fn render(&self) -> CallToolResult {
        // The whole comes first: if it is over, so is each of its calls.
        let mut whole = self.batch.job.view();
        let jobs = self.batch.steps();
        let mut steps: Vec<_> = (1..).zip(&jobs).map(|(it, job)| self.step(it, job)).collect();
        let left_out = self.left_out(&whole);
        let is_shown = |step: &Step| !left_out.contains(&step.number);
        for step in steps.iter_mut().filter(|step| !is_shown(step)) {
            step.view.result = None;
            step.text.clear();
        }
        self.share_page(&mut steps);
        let attachments = self.attachments(&jobs, &mut steps);
        if self.will_arrive {
            let finished = steps.iter().filter(|step| step.view.status.is_final());
            self.batch.mark_sent(finished.map(|step| step.number), whole.status.is_final());
        }

        let held = steps.iter().position(|step| !step.view.status.is_final());
        let held = held.filter(|index| steps[*index].view.question.is_some());
        if let Some(index) = held.filter(|_| whole.status == JobStatus::Running) {
            whole.status = JobStatus::AwaitingPermission;
            whole.question.clone_from(&steps[index].view.question);
        }
        let next = reply::next_step(&whole, held.and_then(|index| (self.addressee)(&jobs[index])));
        let mut lines = Vec::from_iter(self.is_repeat.then(|| REPEATED.to_owned()));
        lines.extend(steps.iter().filter(|step| is_shown(step)).map(Step::framed));
        if lines.is_empty() && !left_out.is_empty() {
            lines.push("No new results.".to_owned());
        }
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
            if self.is_repeat {
                structured["repeated"] = true.into();
            }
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

    /// The calls whose results the caller has had. To ask again after the end is to have lost a
    /// reply, and a program may keep only its last.
    fn left_out(&self, whole: &JobView) -> BTreeSet<usize> {
        let sent = self.batch.sent();
        let is_programs_last = self.recipient.is_program && whole.status.is_final();
        let wants_all = self.is_repeat || sent.has_ended || is_programs_last;
        if wants_all { BTreeSet::new() } else { sent.calls }
    }

    fn step(&self, number: usize, job: &Job) -> Step {
        let view = self.recipient.adapt(job.view());
        let text = reply::report(&view, self.recipient.page_bytes);
        Step { number, view, text, is_cut: false, advice: None }
    }

    fn share_page(&self, steps: &mut [Step]) {
        let room = room(self.recipient, steps.len());
        let needs: Vec<_> = steps.iter().map(|step| size(&step.text)).collect();
        let mut shares = fair_shares(&needs, room.bytes);
        if let Some(page_lines) = room.lines {
            let lines: Vec<_> = steps.iter().map(|step| step.text.lines().count()).collect();
            let line_shares = fair_shares(&lines, page_lines);
            for ((share, step), lines) in shares.iter_mut().zip(&*steps).zip(line_shares) {
                *share = step.bytes_for(lines).min(*share);
            }
        }
        for ((step, need), share) in steps.iter_mut().zip(needs).zip(shares) {
            if need > share && !step.text.is_empty() {
                step.cut_to(share);
            }
        }
    }

    fn attachments(&self, jobs: &[Arc<Job>], steps: &mut [Step]) -> Vec<ContentBlock> {
        // Base64 takes four bytes for three.
        let mut room = self.attachment_bytes / 3 * 4 + FIELDS_BYTES;
        let mut blocks = Vec::new();
        for (job, step) in jobs.iter().zip(steps) {
            let is_shown = step.view.result.is_some();
            let Some(result) = job.view().result.filter(|_| is_shown) else { continue };
            for (index, attachment) in result.attachments.iter().enumerate() {
                match room.checked_sub(attachment.url.len()) {
                    Some(left) => {
                        room = left;
                        blocks.extend(reply::content(attachment, &job.id, index));
                    }
                    None => {
                        step.is_cut = true;
                        step.advice = Some(step.way_to_rest());
                    }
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

    /// The job by itself has a page of its own, which may not hold all of it either.
    fn way_to_rest(&self) -> String {
        let result = self.view.result.as_ref();
        let is_whole = result.is_some_and(|result| result.metadata["truncated"] != true);
        let amount = if is_whole { "Whole" } else { "More" };
        format!("{amount} with {}: job_id {}", Control::JobResult.name(), self.view.job_id)
    }

    fn cut_to(&mut self, share: usize) {
        self.is_cut = true;
        let advice = self.way_to_rest();
        let mut is_advised = false;
        let view = &mut self.view;
        let room = share.saturating_sub(size(&(&view.notes, &view.error)));
        if let Some(whole) = view.result.take() {
            let mut result = copy_of(&whole);
            if room >= SMALLEST_CAREFUL_CUT {
                fit_result_with(view.tool, &mut result, room + ENVELOPE_BYTES, Some(&advice));
                is_advised = result.output != whole.output;
            } else {
                result.output = clip(&result.output, room);
            }
            view.result = Some(Arc::new(result));
        }
        view.progress = view.progress.take().map(|Progress { output }| Progress {
            output: output[output.ceil_char_boundary(output.len().saturating_sub(room))..].into(),
        });
        self.text = clip(&reply::report(view, share), share);
        self.advice = (!is_advised).then_some(advice);
    }

    fn framed(&self) -> String {
        let Self { number, view, text, advice, .. } = self;
        let heading = match view.status {
            JobStatus::Completed => format!("[{number} {}]", view.tool.name),
            status => format!("[{number} {}: {}]", view.tool.name, status.name()),
        };
        let rest = advice.as_ref().map(|advice| format!("[{advice}]"));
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
