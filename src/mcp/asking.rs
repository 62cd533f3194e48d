//! Waits for a job on behalf of a client that can show its requests to a person.

use std::collections::BTreeMap;
use std::sync::Arc;

use rmcp::RoleServer;
use rmcp::model::{InputRequiredResult, ProtocolVersion};
use rmcp::service::RequestContext;
use serde_json::{Value, json};

use super::form_stream::shows_forms;
use super::forms::{Forms, Outlet};
use super::reader::Reader;
use crate::thread::{Addressee, Job, Question};

/// The name of the one form in an `input_required` result.
pub const FORM_KEY: &str = "permission";

/// How a form reaches this call's client.
pub enum FormRoute {
    Request(Outlet),
    Result,
}

/// What a call does about the request that its job has made.
pub enum Next {
    /// No form is open for it.
    Decide,
    /// The form is open, until this is cancelled.
    Wait(tokio_util::sync::CancellationToken),
    Return(Box<InputRequiredResult>),
}

impl FormRoute {
    /// `stdio` is the outlet of a server on standard output.
    pub fn of(context: &RequestContext<RoleServer>, stdio: Option<&Outlet>) -> Option<Self> {
        if Reader::of(context).is_some() {
            return None;
        }
        let has_forms = || shows_forms(&json!(context.client_capabilities()));
        let revision = context.protocol_version();
        if revision.is_some_and(|revision| revision >= ProtocolVersion::V_2026_07_28) {
            return has_forms().then_some(Self::Result);
        }
        let outlet = match context.extensions.get::<axum::http::request::Parts>() {
            Some(parts) => parts.extensions.get::<Outlet>(),
            None => stdio.filter(|_| has_forms()),
        };
        outlet.cloned().map(Self::Request)
    }

    /// Each request is shown once, and only if a person has to answer it.
    pub fn offer(&self, forms: &Forms, job: &Arc<Job>, question: &Question, root: &str) -> Next {
        if question.addressee == Addressee::Client {
            return Next::Decide;
        }
        if let Some(form) = forms.of(question) {
            return if form.returned.is_cancelled() { Next::Decide } else { Next::Wait(form.returned) };
        }
        let Some((form, request)) = forms.open(job, question, root) else { return Next::Decide };
        match self {
            Self::Request(outlet) => {
                outlet.show(&form, request, job);
                Next::Wait(form.returned)
            }
            Self::Result => as_result(request, form.id).map_or(Next::Decide, Next::Return),
        }
    }
}

fn as_result(request: Value, form_id: String) -> Option<Box<InputRequiredResult>> {
    let requests = BTreeMap::from([(FORM_KEY.to_owned(), serde_json::from_value(request).ok()?)]);
    Some(Box::new(InputRequiredResult::new(Some(requests), Some(form_id))))
}
