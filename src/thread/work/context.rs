//! What a job's work has to hand, and the few things that every kind of work does.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Map, Value};
use tokio::sync::watch;

use super::standing::Ground;
use crate::config::{Approver, Policy};
use crate::sandbox::ProcessTree;
use crate::tasks::{blocking_if_large, lock};
use crate::thread::audience::Audience;
use crate::thread::claim::Claim;
use crate::thread::host::HostTerms;
use crate::thread::job::{Addressee, Answer, Job, PermissionRequest, Question, Reply};
use crate::thread::message::{Mailbox, Overview};
use crate::thread::outfit::Outfit;
use crate::thread::posting::Posting;
use crate::thread::read_versions::ReadVersions;
use crate::thread::services::Services;
use crate::thread::slots::Permits;
use crate::thread::turns::Turns;
use crate::tools::Kind;
use crate::tools::budget::rough_value_size;

/// How often a waiting request looks for a grant that answers it.
const GRANT_POLL: Duration = Duration::from_millis(250);

/// What the jobs of one thread share.
#[derive(Debug)]
pub struct Belongings {
    pub services: Arc<Services>,
    pub address: Mailbox,
    pub overview: watch::Receiver<Overview>,
    pub outfit: Arc<Outfit>,
    pub read_versions: ReadVersions,
    pub turns: Mutex<Turns>,
}

/// A call that has been admitted.
pub struct Assignment {
    pub thread: Arc<Belongings>,
    pub claim: Arc<Claim>,
    pub permits: Permits,
    pub input: Map<String, Value>,
    pub audience: Audience,
}

pub struct JobContext {
    pub thread: Arc<Belongings>,
    pub claim: Arc<Claim>,
    pub job: Arc<Job>,
    pub permits: Permits,
    /// Lines for the model, ahead of the worker's own.
    pub notes: Vec<String>,
    /// How its command ended.
    pub exit: Option<String>,
    /// Whether a person has let it show a secret file.
    pub may_show_secrets: bool,
    pub host: Option<Arc<HostTerms>>,
    pub audience: Audience,
}

/// A job's work while a worker takes part in it.
pub struct WorkerCall<'a> {
    pub context: &'a mut JobContext,
    pub posting: &'a Arc<Posting>,
    pub worker: &'a Arc<ProcessTree>,
}

impl Belongings {
    pub fn new(
        services: Arc<Services>,
        address: Mailbox,
        overview: watch::Receiver<Overview>,
        outfit: Arc<Outfit>,
        claim: Arc<Claim>,
    ) -> Self {
        let read_versions = ReadVersions::default();
        Self {
            services,
            address,
            overview,
            outfit,
            read_versions,
            turns: Mutex::new(Turns::new(claim)),
        }
    }
}

impl JobContext {
    pub fn new(
        thread: Arc<Belongings>,
        claim: Arc<Claim>,
        job: Arc<Job>,
        permits: Permits,
    ) -> Self {
        let host = lock(&thread.turns).host.clone();
        Self {
            thread,
            claim,
            job,
            permits,
            notes: Vec::new(),
            exit: None,
            may_show_secrets: false,
            host,
            audience: Audience::default(),
        }
    }

    /// Fails if the posting is for a project that is read-only, and this job would act there.
    pub fn obey(&self, posting: &Posting) -> Result<()> {
        let kind = self.job.tool.kind;
        // Only a call that types into a process comes here.
        let acts = kind.acts() || kind == Kind::ProcessIo;
        ensure!(
            !acts || posting.orders.policy != Policy::ReadOnly,
            "Nothing was done: this project is read-only (OPENCODE_MCP_POLICY), so no file can be \
             changed and no command run. Use read, glob and grep, and tell the user what you \
             would change."
        );
        Ok(())
    }

    /// The same, for the settings as they are now.
    pub async fn obey_policy(&self) -> Result<()> {
        self.obey(&*self.claim.posting(&self.thread.services).await?)
    }

    /// Fails if the job is stopped first.
    pub async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        self.job.stopping.run_until_cancelled(work).await.ok_or_else(stopped)
    }

    /// Returns once the client or the operator, as the settings have it, has allowed it.
    pub async fn ask(&mut self, request: PermissionRequest) -> Result<()> {
        self.ask_on(Ground::Rules, request).await
    }

    /// Returns once a person has allowed it, now or beforehand.
    pub async fn ask_person(&mut self, request: PermissionRequest) -> Result<()> {
        self.ask_on(Ground::Person, request).await
    }

    pub(super) async fn ask_on(
        &mut self,
        ground: Ground,
        request: PermissionRequest,
    ) -> Result<()> {
        if self.is_settled(&ground, &request) {
            return Ok(());
        }
        let services = self.thread.services.clone();
        let addressee = match (&ground, self.claim.approver(&services)) {
            (Ground::Person, _) => Addressee::Person,
            (_, Approver::Client) => Addressee::Client,
            (_, Approver::Operator) => Addressee::Operator,
        };
        let always = ground.always(&request, self.claim.root());
        let brief_bytes = services.settings.limits.event_bytes / 8;
        let bytes = rough_value_size(&request.metadata);
        let mask = self.claim.secrets.last_mask();
        let link = services.console_url().map(|url| format!("{url}#/request/{}", request.id));
        let question = move || {
            Question { always, link, ..Question::new(request, addressee, brief_bytes) }
                .masked(&mask)
        };
        let question = blocking_if_large(bytes, question).await;
        // Requests that nobody answers must not keep other threads from working.
        let yielded = self.permits.yield_server();
        let request = question.whole.clone();
        let answer = tokio::select! {
            biased;
            answer = self.job.ask(question) => answer.ok_or_else(stopped)?,
            never = self.answer_once_granted(&ground, &request) => match never {},
        };
        if answer.reply == Reply::Reject {
            let advice = match answer.reason {
                Some(reason) => format!("The user says: {reason}"),
                None => "Do not ask for the same again.".to_owned(),
            };
            bail!("Permission was rejected, so that was not done. {advice}");
        }
        // The project may have become read-only while the request waited.
        self.obey_policy().await?;
        if let Some(entrance) = yielded {
            let permit = self.unless_stopped(entrance.enter()).await?;
            self.permits.regain_server(permit.context("The server is shutting down.")?);
        }
        Ok(())
    }

    fn is_settled(&self, ground: &Ground, request: &PermissionRequest) -> bool {
        let project = self.claim.settings(&self.thread.services);
        ground.is_settled(request, &project, self.claim.root())
    }

    /// A grant also answers the requests that are waiting when it is made.
    async fn answer_once_granted(
        &self,
        ground: &Ground,
        request: &PermissionRequest,
    ) -> std::convert::Infallible {
        loop {
            tokio::time::sleep(GRANT_POLL).await;
            if self.is_settled(ground, request) {
                let permission_id = request.id.to_string();
                let by = Approver::Operator;
                let answer = Answer { permission_id, reply: Reply::Once, by, reason: None };
                // It fails only if another answer came first.
                let _ = self.job.answer(answer).await;
            }
        }
    }
}

impl WorkerCall<'_> {
    /// Fails if the job is stopped, or the worker goes, first.
    pub async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        tokio::select! {
            biased;
            () = self.worker.gone() => Err(stopped()),
            value = self.context.unless_stopped(work) => value,
        }
    }

    /// Fails if the worker goes first.
    pub async fn unless_lost<T>(
        &mut self,
        work: impl AsyncFnOnce(&mut JobContext) -> T,
    ) -> Result<T> {
        tokio::select! {
            biased;
            () = self.worker.gone() => Err(stopped()),
            value = work(self.context) => Ok(value),
        }
    }
}

pub fn stopped() -> anyhow::Error {
    anyhow!("The job was stopped.")
}
