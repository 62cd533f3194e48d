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

use super::http::JsonOnly;
use super::reader::{Reader, ReaderJobs};
use super::tools::{IDS, INFO, JOB_CANCEL, JOB_LIST, JOB_RESULT, PENDING, REPLY};
use super::{Toolbox, reply};
use crate::config::{Approver, Limits, MAX_WAIT_SECONDS};
use crate::refusal::Refusal;
use crate::runtime::pin;
use crate::scope::{Id, Scope};
use crate::thread::{Job, JobStatus, PROCESS_IO, PROCESS_START, PROCESS_STOP, Thread};
use crate::tools::clip;

/// Some clients restart their timeout on each progress notification, so one is sent even when nothing has happened.
const HEARTBEAT: Duration = Duration::from_secs(5);
const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);
/// Time for a cancel, or a stop, to be confirmed or forced.
const STOP_WAIT: Duration = Duration::from_secs(7);
const DEFAULT_PROCESS_WAIT: Duration = Duration::from_secs(2);

struct Call<'a> {
    thread: Arc<Thread>,
    scope: Scope,
    arguments: Arguments,
    limits: &'a Limits,
    reader: Option<&'a Reader>,
    reader_jobs: &'a ReaderJobs,
    context: &'a RequestContext<RoleServer>,
}

struct Arguments(JsonObject);

pub async fn call(
    toolbox: &Toolbox,
    name: &str,
    arguments: JsonObject,
    context: &RequestContext<RoleServer>,
) -> Result<CallToolResult, Refusal> {
    let catalog = toolbox.catalog().await?;
    if !catalog.has(name) {
        let names: Vec<_> = catalog.tools.iter().map(|tool| &*tool.name).collect();
        return Err(Refusal::Unknown(format!(
            "Unknown tool {:?}. The tools are {}.",
            clip(name, 80),
            names.join(", ")
        )));
    }
    let (reader, reader_jobs) = (Reader::of(context), &*toolbox.reader_jobs);
    if reader.is_some() && !Reader::may_use(name) {
        return Err(Refusal::Invalid(format!(
            "{name} needs the scope tools:execute, and this client has only tools:read. Ask the user to connect it again."
        )));
    }
    let mut arguments = Arguments::new(arguments);
    let scope = toolbox.fixed.clone().map_or_else(|| arguments.scope(), Ok)?;
    let limits = &toolbox.engine.services.settings.limits;
    let mut call = Call {
        thread: toolbox.engine.thread(&scope)?,
        scope,
        arguments,
        limits,
        reader,
        reader_jobs,
        context,
    };
    match name {
        INFO => {
            let directory = call.thread.root();
            let info = json!({"upstream": pin(), "directory": directory, "tools": catalog.native, "llm_delegation": false});
            Ok(reply::data(info, limits.reply_bytes))
        }
        JOB_LIST => Ok(call.job_list()),
        PENDING => Ok(reply::requests(&call.thread.jobs(&call.scope), limits.reply_bytes)),
        JOB_RESULT => call.job_result().await,
        JOB_CANCEL => call.job_cancel().await,
        REPLY => call.permission_reply().await,
        PROCESS_START | PROCESS_IO | PROCESS_STOP => call.process(name).await,
        _ => {
            let input = if toolbox.fixed.is_some() {
                std::mem::take(&mut call.arguments.0)
            } else {
                call.arguments.native()?
            };
            let job = call.run(name, input, limits.wait).await?;
            Ok(call.reply(&job))
        }
    }
}

impl Call<'_> {
    fn job_list(&self) -> CallToolResult {
        let mut jobs = self.thread.jobs(&self.scope);
        jobs.retain(|job| self.may_see(job));
        let processes = if self.reader.is_some() { Vec::new() } else { self.thread.processes() };
        reply::jobs(&jobs, &processes, self.limits.reply_bytes)
    }

    async fn job_result(&mut self) -> Result<CallToolResult, Refusal> {
        let job = self.named_job()?;
        let limit = self.arguments.wait()?.unwrap_or(self.limits.wait);
        self.wait(&job, limit, self.approver(&job) == Some(Approver::Operator)).await;
        Ok(self.reply(&job))
    }

    async fn job_cancel(&mut self) -> Result<CallToolResult, Refusal> {
        let job = self.named_job()?;
        job.cancel("the client asked for it");
        job.settled(STOP_WAIT).await;
        Ok(self.reply(&job))
    }

    async fn permission_reply(&mut self) -> Result<CallToolResult, Refusal> {
        let job = self.named_job()?;
        let (id, answer): (String, _) =
            (self.arguments.required("permission_id")?, self.arguments.required("reply")?);
        let mut changes = job.watch();
        job.reply(&id, answer, Approver::Client)?;
        let _ = changes
            .wait_for(|view| view.permission.as_ref().is_none_or(|request| *request.id != id))
            .await;
        self.wait(&job, self.limits.wait, false).await;
        Ok(self.reply(&job))
    }

    async fn process(&mut self, name: &str) -> Result<CallToolResult, Refusal> {
        let arguments = &mut self.arguments;
        let (input, limit) = if name == PROCESS_START {
            let (command, workdir): (String, Option<String>) =
                (arguments.required("command")?, arguments.optional("workdir")?);
            (
                json!({"command": command, "workdir": workdir, "tty": arguments.optional::<bool>("tty")?}),
                self.limits.wait,
            )
        } else {
            let (id, input): (String, Option<String>) =
                (arguments.required("process_id")?, arguments.optional("input")?);
            // The wait is part of the job, and must end before the job's deadline does.
            let wait = arguments
                .wait()?
                .unwrap_or(DEFAULT_PROCESS_WAIT)
                .min(self.limits.job_timeout - Duration::from_secs(1));
            (
                json!({"process_id": id, "input": input, "wait_seconds": wait.as_secs_f64()}),
                wait + STOP_WAIT,
            )
        };
        let Value::Object(input) = input else { unreachable!("both are objects") };
        let job = self.run(name, Arguments::new(input).0, limit).await?;
        let reply = if name == PROCESS_START { reply::job } else { reply::process };
        Ok(reply(&job, self.approver(&job), self.limits.reply_bytes))
    }

    async fn run(
        &self,
        tool: &str,
        input: JsonObject,
        limit: Duration,
    ) -> Result<Arc<Job>, Refusal> {
        // Over HTTP the token also fires when a connection drops, which must not touch the job.
        let is_withdrawn =
            || self.context.ct.is_cancelled() && self.context.extensions.get::<Parts>().is_none();
        let job = self.thread.start(&self.scope, tool, input).await?;
        if let Some(reader) = self.reader {
            self.reader_jobs.add(reader, &job);
        }
        self.wait(&job, limit, false).await;
        if is_withdrawn() {
            job.cancel("the client withdrew the call");
        }
        Ok(job)
    }

    /// Waits until the caller has something to do, or for `limit`. With `patient`, a request for the user is not that.
    async fn wait(&self, job: &Job, limit: Duration, patient: bool) {
        let mut changes = job.watch();
        let ready = changes.wait_for(|view| {
            view.status.is_final() || (view.status == JobStatus::AwaitingPermission && !patient)
        });
        tokio::select! {
            biased;
            _ = ready => {}
            () = self.context.ct.cancelled() => {}
            () = sleep(limit) => {}
            () = self.report_progress(job) => {}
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

    fn named_job(&mut self) -> Result<Arc<Job>, Refusal> {
        let job = self.thread.job(&self.scope, &self.arguments.required::<String>("job_id")?)?;
        let advice = "With only tools:read, a client sees no jobs but its own.";
        self.may_see(&job).then_some(job).ok_or_else(|| Refusal::Unknown(advice.to_owned()))
    }

    fn may_see(&self, job: &Arc<Job>) -> bool {
        self.reader.is_none_or(|reader| self.reader_jobs.has(reader, job))
    }

    /// A reader cannot answer, so its requests are always for the user.
    fn approver(&self, job: &Job) -> Option<Approver> {
        job.approver()
            .map(|approver| if self.reader.is_some() { Approver::Operator } else { approver })
    }

    fn reply(&self, job: &Job) -> CallToolResult {
        reply::job(job, self.approver(job), self.limits.reply_bytes)
    }
}

impl Arguments {
    /// A `null` counts as absent.
    fn new(mut arguments: JsonObject) -> Self {
        arguments.retain(|_, value| !value.is_null());
        Self(arguments)
    }

    fn optional<T: DeserializeOwned>(&mut self, name: &str) -> Result<Option<T>, Refusal> {
        let value = self.0.swap_remove(name).map(serde_json::from_value).transpose();
        value.map_err(|error| {
            Refusal::Invalid(format!("Invalid {name}: {}.", clip(&error.to_string(), 200)))
        })
    }

    fn required<T: DeserializeOwned>(&mut self, name: &str) -> Result<T, Refusal> {
        self.optional(name)?
            .ok_or_else(|| Refusal::Invalid(format!("The argument {name} is required.")))
    }

    fn wait(&mut self) -> Result<Option<Duration>, Refusal> {
        match self.optional::<f64>("wait_seconds")? {
            Some(seconds) if !(0.0..=MAX_WAIT_SECONDS as f64).contains(&seconds) => {
                Err(Refusal::Invalid(format!("wait_seconds must be from 0 to {MAX_WAIT_SECONDS}.")))
            }
            seconds => Ok(seconds.map(Duration::from_secs_f64)),
        }
    }

    fn scope(&mut self) -> Result<Scope, Refusal> {
        let [env_id, thread_id, turn_id] = IDS.map(|name| {
            self.required::<Id>(name).map_err(|refusal| {
                let advice =
                    "Copy env_id, thread_id and turn_id exactly from the user's latest message into every call.";
                Refusal::Invalid(format!("{refusal} {advice}"))
            })
        });
        Ok(Scope { env_id: env_id?, thread_id: thread_id?, turn_id: turn_id? })
    }

    fn native(&mut self) -> Result<JsonObject, Refusal> {
        match self.0.swap_remove("arguments") {
            Some(Value::Object(input)) => Ok(Self::new(input).0),
            _ => Err(Refusal::Invalid(
                "Put the tool's own input under `arguments`, as an object, beside the three ids."
                    .to_owned(),
            )),
        }
    }
}
