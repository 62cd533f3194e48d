//! Takes a call out of its envelope, and carries it out.

use std::sync::Arc;
use std::time::Duration;

use axum::http::request::Parts;
use rmcp::RoleServer;
use rmcp::model::{CallToolResult, JsonObject, ProgressNotificationParam};
use rmcp::service::RequestContext;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use super::asking::{Asking, Offer};
use super::chat_client::ChatClient;
use super::http::JsonOnly;
use super::instructions::OwedInstructions;
use super::reader::{Reader, ReaderJobs};
use super::recipient::Recipient;
use super::tools::{Catalog, IDS};
use super::withdrawal::cancels_its_job;
use super::{Toolbox, reply};
use crate::config::Approver;
use crate::engine::Engine;
use crate::refusal::Refusal;
use crate::runtime::pin;
use crate::scope::{Id, Scope};
use crate::tasks::blocking_if_large;
use crate::thread::{Addressee, Answer, BriefFor, Job, JobView, Reply, Thread};
use crate::tools::{Control, Kind, Tool, budget, clip, input};

/// Some clients restart their timeout on each progress notification, so one is sent even when
/// nothing has happened.
const HEARTBEAT: Duration = Duration::from_secs(5);
const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);
/// Time for a cancel, or a stop, to be confirmed or forced.
const STOP_WAIT: Duration = Duration::from_secs(7);

struct Call<'a> {
    engine: &'a Engine,
    thread: Arc<Thread>,
    scope: Scope,
    /// It fits the tool's schema.
    input: JsonObject,
    recipient: Recipient,
    reader: Option<&'a Reader>,
    reader_jobs: &'a ReaderJobs,
    context: &'a RequestContext<RoleServer>,
    asking: &'a Asking<'a>,
}

/// `recipient` is corrected by what the call's thread shows, for a refusal too.
pub async fn call(
    toolbox: &Toolbox,
    name: &str,
    arguments: JsonObject,
    context: &RequestContext<RoleServer>,
    asking: &Asking<'_>,
    recipient: &mut Recipient,
) -> Result<CallToolResult, Refusal> {
    let catalog = toolbox.catalog().await?;
    let Some(&(tool, ref shown)) = catalog.find(name, &toolbox.engine) else {
        let names: Vec<_> = catalog.tools(&toolbox.engine).map(|tool| tool.name).collect();
        return Err(Refusal::Unknown(format!(
            "Unknown tool {:?}. The tools are {}.",
            clip(name, 80),
            names.join(", ")
        )));
    };
    let reader = Reader::of(context);
    if reader.is_some() && !tool.kind.is_for_readers() {
        return Err(Refusal::Invalid(format!(
            "{name} needs the scope tools:execute, and this client has only tools:read. Ask the \
             user to connect it again."
        )));
    }
    let scope = match &toolbox.fixed {
        Some(scope) => scope.clone(),
        None => scope_of(&arguments)?,
    };
    let engine = &*toolbox.engine;
    let thread = engine.thread(&scope)?;
    if thread.is_in_chat_turn() {
        *recipient = Recipient::new(&engine.services.settings, Some(ChatClient::Notion));
    }
    recipient.root = Some(thread.root());
    let recipient = recipient.clone();
    let reader_jobs = &*toolbox.reader_jobs;
    let input = take_in(shown, arguments).await?;
    let mut call =
        Call { engine, thread, scope, input, recipient, reader, reader_jobs, context, asking };
    let owed = match tool.kind {
        Kind::Control(_) => None,
        // OpenCode gives a chat its instructions.
        _ if call.thread.is_in_chat_turn() => None,
        _ => OwedInstructions::find(&call.thread, &mut call.recipient).await,
    };
    let mut reply = call.carry_out(tool, catalog).await?;
    let will_arrive = |_: &_| !asking.ends_in_form() && !context.ct.is_cancelled();
    if let Some(owed) = owed.filter(will_arrive) {
        owed.add_to(&mut reply, &call.thread, &call.scope);
    }
    Ok(reply)
}

fn scope_of(arguments: &JsonObject) -> Result<Scope, Refusal> {
    let [env_id, thread_id, turn_id] = IDS.map(|name| {
        let text = arguments.get(name).and_then(Value::as_str).unwrap_or_default();
        Id::try_from(text.to_owned()).map_err(|rule| {
            Refusal::Invalid(format!(
                "The argument {name} is missing or invalid: {rule}. Copy env_id, thread_id and \
                 turn_id exactly from the user's latest message into every call."
            ))
        })
    });
    Ok(Scope { env_id: env_id?, thread_id: thread_id?, turn_id: turn_id? })
}

/// Returns the tool's own input, without the envelope.
async fn take_in(shown: &rmcp::model::Tool, arguments: JsonObject) -> Result<JsonObject, Refusal> {
    let bytes = budget::rough_size(&arguments);
    let schema = shown.input_schema.clone();
    let taken = blocking_if_large(bytes, move || input::take_in(&schema, arguments)).await;
    let mut input = taken.map_err(|flaw| {
        Refusal::Invalid(format!("{} got invalid arguments, and did nothing. {flaw}", shown.name))
    })?;
    input.retain(|name, _| !IDS.contains(&name.as_str()));
    Ok(match input.shift_remove(input::WRAPPER) {
        Some(Value::Object(own)) => own,
        _ => input,
    })
}

impl Call<'_> {
    async fn carry_out(
        &mut self,
        tool: &'static Tool,
        catalog: &Catalog,
    ) -> Result<CallToolResult, Refusal> {
        if let Some(job_id) = self.asking.resume(self.engine).await? {
            return self.resume(&job_id).await;
        }
        match tool.kind {
            Kind::Control(Control::ProjectOpen) => self.project_open().await,
            Kind::Control(Control::Info) => {
                let native = catalog.tools(self.engine).filter(|tool| tool.definition.is_none());
                let info = json!({
                    "upstream": pin(),
                    "directory": self.thread.root(),
                    "tools": native.collect::<Vec<_>>(),
                    "llm_delegation": false,
                });
                Ok(reply::data(info, &self.recipient))
            }
            Kind::Control(Control::JobList) => Ok(self.job_list()),
            Kind::Control(Control::Pending) => {
                Ok(reply::requests(&self.thread.jobs(&self.scope), &self.recipient))
            }
            Kind::Control(Control::JobResult) => self.job_result().await,
            Kind::Control(Control::JobCancel) => self.job_cancel().await,
            Kind::Control(Control::Reply) => self.permission_reply().await,
            Kind::ProcessIo | Kind::ProcessStop => self.use_process(tool).await,
            _ => {
                let job = self.run(tool, self.longest_wait()).await?;
                Ok(self.reply(&job))
            }
        }
    }

    async fn project_open(&self) -> Result<CallToolResult, Refusal> {
        self.thread.require_open(&self.scope)?;
        let audience = match self.reader {
            Some(_) => BriefFor::Reader,
            None if self.thread.is_in_chat_turn() => BriefFor::Chat,
            None => BriefFor::Client,
        };
        let brief = self.thread.brief(audience).await;
        let structured = || json!({"directory": self.thread.root(), "brief": brief});
        Ok(reply::result(brief.clone(), structured, false, &self.recipient))
    }

    fn job_list(&self) -> CallToolResult {
        let mut jobs = self.thread.jobs(&self.scope);
        jobs.retain(|job| self.may_see(job));
        let processes = if self.reader.is_some() { Vec::new() } else { self.thread.processes() };
        reply::jobs(&jobs, &processes, &self.recipient)
    }

    async fn job_result(&self) -> Result<CallToolResult, Refusal> {
        let job = self.named_job()?;
        let limit = self.wanted_wait().unwrap_or(self.longest_wait());
        let is_for_user =
            self.addressee(&job).is_some_and(|addressee| addressee != Addressee::Client);
        self.wait(&job, limit, is_for_user).await;
        Ok(self.reply(&job))
    }

    /// Goes on with the job of a call that ended in a form.
    async fn resume(&self, job_id: &str) -> Result<CallToolResult, Refusal> {
        let job = self.thread.job(&self.scope, job_id)?;
        self.wait(&job, self.longest_wait(), false).await;
        Ok(match job.tool.kind {
            Kind::ProcessIo | Kind::ProcessStop => {
                reply::process(&job, self.addressee(&job), &self.recipient)
            }
            _ => self.reply(&job),
        })
    }

    async fn job_cancel(&self) -> Result<CallToolResult, Refusal> {
        let job = self.named_job()?;
        job.cancel("the client asked for it");
        job.settled(STOP_WAIT).await;
        Ok(self.reply(&job))
    }

    async fn permission_reply(&self) -> Result<CallToolResult, Refusal> {
        let job = self.named_job()?;
        let permission_id = self.required("permission_id")?;
        let reply = self.required("reply")?;
        // The approver may have been tightened since the request was made.
        let approver = self.thread.claim().approver(&self.engine.services);
        if approver == Approver::Operator && reply == Reply::Once {
            let advice =
                "Only the user can answer this request. Wait for the job with opencode_job_result.";
            return Err(Refusal::Conflict(advice.to_owned()));
        }
        job.answer(Answer { permission_id, reply, by: Approver::Client, reason: None }).await?;
        self.wait(&job, self.longest_wait(), false).await;
        Ok(self.reply(&job))
    }

    async fn use_process(&mut self, tool: &'static Tool) -> Result<CallToolResult, Refusal> {
        // The wait is part of the job, which ends it sooner if there is nothing to wait for.
        let wait = self.wanted_wait().unwrap_or(self.longest_wait());
        let job = self.run(tool, wait + STOP_WAIT).await?;
        Ok(reply::process(&job, self.addressee(&job), &self.recipient))
    }

    async fn run(&mut self, tool: &'static Tool, limit: Duration) -> Result<Arc<Job>, Refusal> {
        let input = std::mem::take(&mut self.input);
        if !tool.hints.read_only {
            self.engine.turn_recorded(&self.scope).await?;
        }
        let job = self.thread.start(&self.scope, tool, input).await?;
        if let Some(reader) = self.reader {
            self.reader_jobs.add(reader, &job);
        }
        self.wait(&job, limit, false).await;
        Ok(job)
    }

    /// Waits until the caller has something to do, or for `limit`. With `patient`, a request for
    /// the user is not that. A call that is withdrawn meanwhile takes its job with it.
    async fn wait(&self, job: &Job, limit: Duration, patient: bool) {
        let ready = self.until_caller_is_needed(job, patient);
        tokio::select! {
            biased;
            _ = ready => {}
            () = self.context.ct.cancelled() => {}
            () = sleep(limit) => {}
            () = self.report_progress(job) => {}
        }
        if cancels_its_job(self.context) {
            job.cancel("the client withdrew the call");
        }
    }

    async fn until_caller_is_needed(&self, job: &Job, patient: bool) {
        let mut changes = job.watch();
        loop {
            let JobView { question, status, .. } = changes.borrow_and_update().clone();
            let mut form_returned = CancellationToken::new();
            if let Some(question) = question {
                let is_watched = match self.addressee(job) {
                    // A terminal that is merely open must not hold up what the client can answer.
                    Some(Addressee::Client) => self.engine.services.watchers.are_present(),
                    _ => self.thread.is_watched(),
                };
                match self.asking.offer(job, &question, &self.thread.root()) {
                    Offer::Open(returned) => form_returned = returned,
                    Offer::NoForm if patient || is_watched => {}
                    Offer::NoForm | Offer::InResult => return,
                }
            }
            if status.is_final() {
                return;
            }
            if let Some(Err(_)) = form_returned.run_until_cancelled(changes.changed()).await {
                return;
            }
        }
    }

    /// Never returns.
    async fn report_progress(&self, job: &Job) {
        let json_only = self
            .context
            .extensions
            .get::<Parts>()
            .is_some_and(|parts| parts.extensions.get::<JsonOnly>().is_some());
        let Some(token) = self.context.meta.get_progress_token().filter(|_| !json_only) else {
            return std::future::pending().await;
        };
        let mut changes = job.watch();
        for count in 1_u32.. {
            let heartbeat = Instant::now() + HEARTBEAT;
            sleep(PROGRESS_INTERVAL).await;
            tokio::select! { _ = changes.changed() => {}, () = sleep_until(heartbeat) => {} }
            let mut progress = ProgressNotificationParam::new(token.clone(), count.into());
            progress.message = Some(reply::progress(&changes.borrow_and_update()));
            let _ = self.context.peer.notify_progress(progress).await;
        }
    }

    fn longest_wait(&self) -> Duration {
        self.thread.claim().settings(&self.engine.services).settings.limits.wait
    }

    fn required<T: DeserializeOwned>(&self, name: &str) -> Result<T, Refusal> {
        let value = self.input.get(name).unwrap_or(&Value::Null);
        T::deserialize(value).map_err(|error| Refusal::Invalid(format!("Invalid {name}: {error}.")))
    }

    fn wanted_wait(&self) -> Option<Duration> {
        self.input.get("wait_seconds")?.as_f64().map(Duration::from_secs_f64)
    }

    fn named_job(&self) -> Result<Arc<Job>, Refusal> {
        let job = self.thread.job(&self.scope, &self.required::<String>("job_id")?)?;
        let advice = "With only tools:read, a client sees no jobs but its own.";
        self.may_see(&job).then_some(job).ok_or_else(|| Refusal::Unknown(advice.to_owned()))
    }

    fn may_see(&self, job: &Arc<Job>) -> bool {
        self.reader.is_none_or(|reader| self.reader_jobs.has(reader, job))
    }

    /// A reader cannot answer, so its requests are always for the user.
    fn addressee(&self, job: &Job) -> Option<Addressee> {
        let question = job.view().question?;
        Some(match question.addressee {
            Addressee::Client if self.reader.is_some() => Addressee::Operator,
            addressee => addressee,
        })
    }

    fn reply(&self, job: &Job) -> CallToolResult {
        reply::job(job, self.addressee(job), &self.recipient)
    }
}
