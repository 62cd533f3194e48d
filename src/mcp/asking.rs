//! Decides, for one call, whether and how a job's request is shown in the client's form.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::OnceLock;

use axum::http::request::Parts;
use rmcp::RoleServer;
use rmcp::model::{CallToolRequestParams, InputRequiredResult, ProtocolVersion};
use rmcp::service::RequestContext;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::form_stream::shows_forms;
use super::forms::{Forms, Outlet};
use super::reader::Reader;
use crate::engine::Engine;
use crate::refusal::Refusal;
use crate::scope::Id;
use crate::thread::{Addressee, Job, Question};

/// The name of the one form in an `input_required` result.
const FORM_KEY: &str = "permission";

pub struct Asking<'a> {
    forms: &'a Forms,
    context: &'a RequestContext<RoleServer>,
    /// The outlet of a server on standard output.
    stdio: Option<&'a Outlet>,
    /// The id of the form that this call brings back, and what came of it.
    brought: Option<(String, Value)>,
    result: OnceLock<InputRequiredResult>,
}

/// What came of offering a request to the client.
pub enum Offer {
    NoForm,
    /// The form is open until this is cancelled.
    Open(CancellationToken),
    /// The form is the call's result.
    InResult,
}

enum Route<'a> {
    Request(&'a Outlet),
    Result,
}

impl<'a> Asking<'a> {
    pub fn new(
        forms: &'a Forms,
        stdio: Option<&'a Outlet>,
        request: &CallToolRequestParams,
        context: &'a RequestContext<RoleServer>,
    ) -> Self {
        let with_answer = |id| (id, json!(request.input_responses)[FORM_KEY].clone());
        let brought = request.request_state.clone().map(with_answer);
        Self { forms, context, stdio, brought, result: OnceLock::new() }
    }

    /// If the call repeats one that ended in a form, acts on the answer and gives that call's job.
    pub async fn resume(&self, engine: &Engine) -> Result<Option<Id>, Refusal> {
        let Some((id, answer)) = &self.brought else { return Ok(None) };
        let advice = "That requestState is unknown, so nothing was run. List the jobs.";
        let job_id = self.forms.take_back(engine, id, answer).await;
        job_id.map(Some).ok_or_else(|| Refusal::Unknown(advice.to_owned()))
    }

    /// Each request is shown once, and only if the model cannot answer it.
    pub fn offer(&self, job: &Job, question: &Question, root: &Path) -> Offer {
        let route = self.route().filter(|_| question.addressee != Addressee::Client);
        let Some(route) = route else { return Offer::NoForm };
        match self.forms.of(question) {
            Some(form) if form.returned.is_cancelled() => return Offer::NoForm,
            Some(form) => return Offer::Open(form.returned),
            None => {}
        }
        let Some((form, request)) = self.forms.open(job, question, root) else {
            return Offer::NoForm;
        };
        if let Route::Request(outlet) = route {
            outlet.show(&form, request, job);
            return Offer::Open(form.returned);
        }
        let Ok(request) = serde_json::from_value(request) else { return Offer::NoForm };
        let requests = BTreeMap::from([(FORM_KEY.to_owned(), request)]);
        self.result.get_or_init(|| InputRequiredResult::new(Some(requests), Some(form.id)));
        Offer::InResult
    }

    pub fn ends_in_form(&self) -> bool {
        self.result.get().is_some()
    }

    /// The form that takes the place of the call's result.
    pub fn into_result(self) -> Option<InputRequiredResult> {
        self.result.into_inner()
    }

    fn route(&self) -> Option<Route<'a>> {
        let context = self.context;
        if Reader::of(context).is_some() {
            return None;
        }
        let has_forms = shows_forms(&json!(context.client_capabilities()));
        let revision = context.protocol_version();
        if revision.is_some_and(|revision| revision >= ProtocolVersion::V_2026_07_28) {
            return has_forms.then_some(Route::Result);
        }
        let outlet = match context.extensions.get::<Parts>() {
            Some(parts) => parts.extensions.get::<Outlet>(),
            None => self.stdio.filter(|_| has_forms),
        };
        outlet.map(Route::Request)
    }
}
