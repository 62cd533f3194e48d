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
use super::tools::IDS;
use super::{Toolbox, reply};
use crate::config::{Approver, Limits, MAX_WAIT_SECONDS};
use crate::engine::Engine;
use crate::refusal::Refusal;
use crate::runtime::pin;
use crate::scope::{Id, Scope};
use crate::thread::{Addressee, Answer, Job, JobView, Thread};
use crate::tools::{Control, Kind, Tool, clip};

/// Some clients restart their timeout on each progress notification, so one is sent even when
/// nothing has happened.
const HEARTBEAT: Duration = Duration::from_secs(5);
const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);
/// Time for a cancel, or a stop, to be confirmed or forced.
const STOP_WAIT: Duration = Duration::from_secs(7);
const DEFAULT_PROCESS_WAIT: Duration = Duration::from_secs(2);

struct Call<'a> {
    engine: &'a Engine,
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
    let Some(tool) = catalog.tools().find(|tool| tool.name == name) else {
        let names: Vec<_> = catalog.tools().map(|tool| tool.name).collect();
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
    let mut arguments = Arguments::new(arguments);
    let scope = match &toolbox.fixed {
        Some(scope) => scope.clone(),
        None => arguments.scope()?,
    };
    let engine = &*toolbox.engine;
    let limits = &engine.services.settings.limits;
    let thread = engine.thread(&scope)?;
    let reader_jobs = &*toolbox.reader_jobs;
    let mut call = Call { engine, thread, scope, arguments, limits, reader, reader_jobs, context };
    match tool.kind {
        Kind::Control(Control::Info) => {
            let native = catalog.tools().filter(|tool| tool.definition.is_none());
            let info = json!({
                "upstream": pin(),
                "directory": call.thread.root(),
                "tools": native.collect::<Vec<_>>(),
                "llm_delegation": false,
            });
            Ok(reply::data(info, limits.reply_bytes))
        }
        Kind::Control(Control::JobList) => Ok(call.job_list()),
        Kind::Control(Control::Pending) => {
            Ok(reply::requests(&call.thread.jobs(&call.scope), limits.reply_bytes))
        }
        Kind::Control(Control::JobResult) => call.job_result().await,
        Kind::Control(Control::JobCancel) => call.job_cancel().await,
        Kind::Control(Control::Reply) => call.permission_reply().await,
        Kind::ProcessStart => call.start_process(tool).await,
        Kind::Unsandboxed => call.run_unsandboxed(tool).await,
        Kind::ProcessIo | Kind::ProcessStop => call.use_process(tool).await,
        _ => {
            let input = match toolbox.fixed {
                Some(_) => std::mem::take(&mut call.arguments.0),
                None => call.arguments.native()?,
            };
            let job = call.run(tool, input, limits.wait).await?;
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
        self.wait(
            &job,
            limit,
            self.addressee(&job).is_some_and(|addressee| addressee != Addressee::Client),
        )
        .await;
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
        let permission_id = self.arguments.required("permission_id")?;
        let reply = self.arguments.required("reply")?;
        job.answer(Answer { permission_id, reply, by: Approver::Client }).await?;
        self.wait(&job, self.limits.wait, false).await;
        Ok(self.reply(&job))
    }

    async fn start_process(&mut self, tool: &'static Tool) -> Result<CallToolResult, Refusal> {
        let input = present([
            ("command", json!(self.arguments.required::<String>("command")?)),
            ("workdir", json!(self.arguments.optional::<String>("workdir")?)),
            ("tty", json!(self.arguments.optional::<bool>("tty")?)),
        ]);
        let job = self.run(tool, input, self.limits.wait).await?;
        Ok(self.reply(&job))
    }

    async fn run_unsandboxed(&mut self, tool: &'static Tool) -> Result<CallToolResult, Refusal> {
        let input = present([
            ("command", json!(self.arguments.required::<String>("command")?)),
            ("reason", json!(self.arguments.required::<String>("reason")?)),
            ("workdir", json!(self.arguments.optional::<String>("workdir")?)),
        ]);
        let job = self.run(tool, input, self.limits.wait).await?;
        Ok(self.reply(&job))
    }

    async fn use_process(&mut self, tool: &'static Tool) -> Result<CallToolResult, Refusal> {
        // The wait is part of the job, and must end before the job's deadline does.
        let longest = self.limits.job_timeout - Duration::from_secs(1);
        let wait = self.arguments.wait()?.unwrap_or(DEFAULT_PROCESS_WAIT).min(longest);
        let input = present([
            ("process_id", self.arguments.required::<String>("process_id")?.into()),
            ("input", self.arguments.optional::<String>("input")?.into()),
            ("wait_seconds", wait.as_secs_f64().into()),
        ]);
        let job = self.run(tool, input, wait + STOP_WAIT).await?;
        Ok(reply::process(&job, self.addressee(&job), self.limits.reply_bytes))
    }

    async fn run(
        &self,
        tool: &'static Tool,
        input: JsonObject,
        limit: Duration,
    ) -> Result<Arc<Job>, Refusal> {
        // Over HTTP the token also fires when a connection drops, which must not touch the job.
        let is_withdrawn =
            || self.context.ct.is_cancelled() && self.context.extensions.get::<Parts>().is_none();
        self.engine.turn_recorded(&self.scope).await?;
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

    /// Waits until the caller has something to do, or for `limit`. With `patient`, a request for
    /// the user is not that.
    async fn wait(&self, job: &Job, limit: Duration, patient: bool) {
        let mut changes = job.watch();
        let needs_caller = |view: &JobView| match &view.question {
            Some(question) if question.addressee == Addressee::Person => {
                !patient && !self.thread.is_watched()
            }
            Some(_) => !patient,
            None => view.status.is_final(),
        };
        let ready = changes.wait_for(needs_caller);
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
    fn addressee(&self, job: &Job) -> Option<Addressee> {
        let question = job.view().question?;
        Some(match question.addressee {
            Addressee::Client if self.reader.is_some() => Addressee::Operator,
            addressee => addressee,
        })
    }

    fn reply(&self, job: &Job) -> CallToolResult {
        reply::job(job, self.addressee(job), self.limits.reply_bytes)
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
                    "Copy env_id, thread_id and turn_id exactly from the user's latest message \
                     into every call.";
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

fn present(fields: [(&str, Value); 3]) -> JsonObject {
    let given = fields.into_iter().filter(|(_, value)| !value.is_null());
    given.map(|(name, value)| (name.to_owned(), value)).collect()
}
