//! Passes a job's changes on to those who follow it.

use std::sync::Arc;

use serde_json::{Map, Value};

use super::claim::Claim;
use super::events::{Event, Events};
use super::job::{Job, JobChange, JobView, Observer};
use super::services::Services;
use crate::secrets::Mask;
use crate::tools::{Tool, ToolResult, fit};

/// Tells the record, and the turn's owner, of a job's changes.
pub fn observer(
    services: Arc<Services>,
    claim: &Claim,
    events: Option<Arc<Events>>,
    tool: &Tool,
    input: &Map<String, Value>,
) -> Observer {
    let workspace = claim.workspace.clone();
    let secrets = claim.secrets.clone();
    let mask = secrets.last_mask();
    let summary = services.recorder.summary(tool, input, &mask);
    let mut shown_input = events.as_ref().map(|_| Value::Object(input.clone()));
    if let Some(input) = &mut shown_input {
        mask.apply_within(input);
        fit(input, services.settings.limits.reply_bytes);
    }
    Box::new(move |change: JobChange, job: &Job, view: &JobView| {
        if change != JobChange::Progress {
            services.recorder.record(&workspace, job, view, &summary);
        }
        if let Some(events) = &events {
            let masked = masked_view(view, &secrets.last_mask());
            let view = masked.as_ref().unwrap_or(view);
            events.push(Event::new(change, view, shown_input.take(), &job.scope));
        }
        if view.status.is_final() {
            let _span = job.scope.span().entered();
            tracing::debug!(job = %job.id, tool = job.tool.name, "job {}", view.status.name());
        }
    })
}

/// A secret file that the model may see stays masked for the owner, who stores its cards.
fn masked_view(view: &JobView, mask: &Mask) -> Option<JobView> {
    let may_be_unmasked = !mask.is_empty() && !view.tool.kind.shows_command_output();
    let shown = view.result.as_ref().filter(|_| may_be_unmasked)?;
    let mut result =
        ToolResult::new(shown.title.clone(), shown.output.clone(), shown.metadata.clone());
    result.mask(mask);
    Some(JobView { result: Some(Arc::new(result)), ..view.clone() })
}
