//! Carries out a call whose tool and thread are known.

use std::sync::Arc;
use std::time::Duration;

use rmcp::RoleServer;
use rmcp::model::{CallToolResult, JsonObject};
use rmcp::service::RequestContext;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::arguments::BatchSetting;
use super::asking::Asking;
use super::batch_reply::{BatchReply, least_share};
use super::reader::{Reader, ReaderJobs};
use super::recipient::Recipient;
use super::reply;
use super::tools::Catalog;
use super::waiting::{Waiter, addressee};
use crate::config::Approver;
use crate::engine::Engine;
use crate::refusal::Refusal;
use crate::runtime::pin;
use crate::scope::Scope;
use crate::share::Shares;
use crate::thread::{
    Addressee, Answer, Audience, BriefFor, Job, Reply, StartedBatch, Thread, start_batch,
};
use crate::tools::budget::ENVELOPE_BYTES;
use crate::tools::{Control, Kind, Page, Tool};

/// Time for a cancel, or a stop, to be confirmed or forced.
const STOP_WAIT: Duration = Duration::from_secs(7);

pub struct Call<'a> {
    pub engine: &'a Engine,
    pub shares: &'a Shares,
    pub thread: Arc<Thread>,
    pub scope: Scope,
    /// It fits the tool's schema.
    pub input: JsonObject,
    pub recipient: Recipient,
    pub reader: Option<&'a Reader>,
    pub reader_jobs: &'a ReaderJobs,
    pub context: &'a RequestContext<RoleServer>,
    pub asking: &'a Asking<'a>,
}

impl Call<'_> {
    pub async fn carry_out(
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
            Kind::Batch | Kind::BatchRead => self.run_batch(tool, catalog).await,
            Kind::ProcessIo | Kind::ProcessStop => self.use_process(tool).await,
            _ => {
                let limit = self.wanted_wait().map_or(self.longest_wait(), |wait| wait + STOP_WAIT);
                let job = self.run(tool, limit).await?;
                Ok(self.reply(&job))
            }
        }
    }

    async fn project_open(&self) -> Result<CallToolResult, Refusal> {
        self.thread.require_open(&self.scope)?;
        let brief = self.thread.brief(self.brief_for()).await;
        let structured = || json!({"directory": self.thread.root(), "brief": brief});
        Ok(reply::result(brief.clone(), structured, false, &self.recipient))
    }

    fn brief_for(&self) -> BriefFor {
        match self.reader {
            Some(_) => BriefFor::Reader,
            None if self.thread.is_in_chat_turn() => BriefFor::Chat,
            None => BriefFor::Client,
        }
    }

    fn audience(&self, page: Page) -> Audience {
        Audience { page, brief: self.brief_for() }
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
        let asked = addressee(&self.in_hand(&job), self.context);
        let is_for_user = asked.is_some_and(|addressee| addressee != Addressee::Client);
        self.wait(&job, limit, is_for_user).await;
        Ok(self.reply(&job))
    }

    /// Goes on with the job of a call that ended in a form.
    async fn resume(&self, job_id: &str) -> Result<CallToolResult, Refusal> {
        let job = self.whole(self.thread.job(&self.scope, job_id)?);
        self.wait(&job, self.longest_wait(), false).await;
        Ok(match job.tool.kind {
            Kind::ProcessIo | Kind::ProcessStop => {
                reply::process(&job, addressee(&job, self.context), &self.recipient)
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
        let named = self.named_job()?;
        let permission_id: String = self.required("permission_id")?;
        let steps = self.thread.batches.of(&named).map(|batch| batch.steps()).unwrap_or_default();
        let has_asked =
            |job: &Arc<Job>| job.view().question.is_some_and(|it| *it.whole.id == permission_id);
        let job = steps.iter().find(|job| has_asked(job)).unwrap_or(&named);
        let reply = self.required("reply")?;
        // The approver may have been tightened since the request was made.
        let approver = self.thread.claim().approver(&self.engine.services);
        if approver == Approver::Operator && reply == Reply::Once {
            let advice =
                "Only the user can answer this request. Wait for the job with opencode_job_result.";
            return Err(Refusal::Conflict(advice.to_owned()));
        }
        job.answer(Answer { permission_id, reply, by: Approver::Client, reason: None }).await?;
        let whole = self.whole(job.clone());
        self.wait(&whole, self.longest_wait(), false).await;
        Ok(self.reply(&whole))
    }

    async fn run_batch(
        &mut self,
        tool: &'static Tool,
        catalog: &Catalog,
    ) -> Result<CallToolResult, Refusal> {
        let input = std::mem::take(&mut self.input);
        let is_reader = self.reader.is_some();
        let setting = BatchSetting { catalog, engine: self.engine, scope: &self.scope, is_reader };
        let order = setting.take_in(tool, input).await?;
        if !tool.hints.read_only {
            self.engine.turn_recorded(&self.scope).await?;
        }
        let is_unused = self.shares.spend_request(&self.scope, order.request_id.clone());
        let audience = self.audience(least_share(&self.recipient, order.calls.len()));
        let StartedBatch { job, is_repeat } =
            start_batch(&self.thread, &self.scope, order, audience, is_unused).await?;
        if let Some(reader) = self.reader {
            self.reader_jobs.add(reader, &job);
        }
        self.wait(&job, self.longest_wait(), false).await;
        Ok(self.reply_to(&job, is_repeat))
    }

    async fn use_process(&mut self, tool: &'static Tool) -> Result<CallToolResult, Refusal> {
        // The wait is part of the job, which ends it sooner if there is nothing to wait for.
        let wait = self.wanted_wait().unwrap_or(self.longest_wait());
        let job = self.run(tool, wait + STOP_WAIT).await?;
        Ok(reply::process(&job, addressee(&job, self.context), &self.recipient))
    }

    async fn run(&mut self, tool: &'static Tool, limit: Duration) -> Result<Arc<Job>, Refusal> {
        let input = std::mem::take(&mut self.input);
        if !tool.hints.read_only {
            self.engine.turn_recorded(&self.scope).await?;
        }
        let audience = self.audience(self.recipient.page().less(ENVELOPE_BYTES, 0));
        let job = self.thread.start(&self.scope, tool, input, audience).await?;
        if let Some(reader) = self.reader {
            self.reader_jobs.add(reader, &job);
        }
        self.wait(&job, limit, false).await;
        Ok(job)
    }

    async fn wait(&self, job: &Job, limit: Duration, is_patient: bool) {
        let Self { engine, thread, context, asking, .. } = self;
        let waiter = Waiter { services: &engine.services, thread, context, asking, is_patient };
        waiter.wait(job, limit).await;
    }

    /// For a call of a batch, the batch's job.
    fn whole(&self, job: Arc<Job>) -> Arc<Job> {
        self.thread.batches.of(&job).map_or(job, |batch| batch.job.clone())
    }

    /// For a batch's job, that of its first call that is not over.
    fn in_hand(&self, job: &Arc<Job>) -> Arc<Job> {
        self.thread.batch(job).and_then(|batch| batch.open_step()).unwrap_or_else(|| job.clone())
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
        self.reader.is_none_or(|reader| self.reader_jobs.has(reader, &self.whole(job.clone())))
    }

    /// Whether the caller will be shown this call's reply.
    pub fn will_arrive(&self) -> bool {
        !self.asking.ends_in_form() && !self.context.ct.is_cancelled()
    }

    fn reply(&self, job: &Job) -> CallToolResult {
        self.reply_to(job, false)
    }

    fn reply_to(&self, job: &Job, is_repeat: bool) -> CallToolResult {
        let Self { context, recipient, .. } = self;
        let Some(batch) = self.thread.batch(job) else {
            return reply::job(job, addressee(job, context), recipient);
        };
        let attachment_bytes = self.engine.services.settings.limits.attachment_bytes;
        let addressee = &|job: &Job| addressee(job, context);
        let will_arrive = self.will_arrive();
        BatchReply { batch: &batch, addressee, recipient, is_repeat, will_arrive, attachment_bytes }
            .render()
    }
}
