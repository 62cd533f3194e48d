//! Passes a job's changes on to those who follow it.

use std::sync::Arc;

use serde_json::{Map, Value};

use super::claim::Claim;
use super::events::{Event, Events};
use super::job::{Job, JobChange, JobView, Observer};
use super::services::Services;
use crate::tools::{Tool, fit};

/// Tells the record, and the turn's owner, of a job's changes.
pub fn observer(
    services: Arc<Services>,
    claim: &Claim,
    events: Option<Arc<Events>>,
    tool: &Tool,
    input: &Map<String, Value>,
) -> Observer {
    let workspace = claim.workspace.clone();
    let summary = services.recorder.summary(tool, input);
    let mut shown_input = events.as_ref().map(|_| Value::Object(input.clone()));
    if let Some(input) = &mut shown_input {
        fit(input, services.settings.limits.reply_bytes);
    }
    Box::new(move |change: JobChange, job: &Job, view: &JobView| {
        if change != JobChange::Progress {
            services.recorder.record(&workspace, job, view, &summary);
        }
        if let Some(events) = &events {
            events.push(Event::new(change, view, shown_input.take(), &job.scope));
        }
        if view.status.is_final() {
            let _span = job.scope.span().entered();
            tracing::debug!(job = %job.id, tool = job.tool.name, "job {}", view.status.name());
        }
    })
}
