//! Looks after a command that outlives its call: what the gate holds of it needs a job of its own.

use std::sync::Arc;

use anyhow::Result;
use futures_util::FutureExt;
use serde_json::{Map, json};
use tokio::sync::oneshot;
use tracing::Instrument;

use super::context::{Belongings, JobContext};
use super::gated::Gated;
use crate::history::Entry;
use crate::process::Streams;
use crate::tasks::lock;
use crate::thread::claim::Claim;
use crate::thread::gate::Hold;
use crate::thread::job::{Job, WorkReport};
use crate::thread::message::Message;
use crate::thread::observer::observer;
use crate::thread::processes::Process;
use crate::thread::slots::Permits;
use crate::thread::turns::Turn;
use crate::tools::{Kind, ToolResult};

struct Lasting {
    thread: Arc<Belongings>,
    claim: Arc<Claim>,
    /// The job that started it.
    origin: Arc<Job>,
    /// What the record shows of that job.
    summary: String,
    process: Arc<Process>,
}

/// Puts the command in its thread's table of processes. If there is no room, it is stopped.
pub async fn adopt(
    context: &JobContext,
    gated: Gated,
    title: String,
    streams: Streams,
) -> Result<Arc<Process>> {
    let command = gated.command.clone();
    let title = context.claim.secrets.last_mask().text(&title).into_owned();
    let added = |process| Message::AddProcess { command, title, streams, process };
    let process = context.thread.address.ask(added).await?;
    let input = Map::from_iter([("command".to_owned(), json!(gated.line))]);
    let mask = context.claim.secrets.last_mask();
    let lasting = Lasting {
        thread: context.thread.clone(),
        claim: context.claim.clone(),
        origin: context.job.clone(),
        summary: context.thread.services.recorder.summary(context.job.tool, &input, &mask),
        process: process.clone(),
    };
    context.thread.services.tasks.spawn(lasting.attend(gated).in_current_span());
    Ok(process)
}

impl Lasting {
    async fn attend(self, gated: Gated) {
        let mut notes = self.serve_holds(gated).await.unwrap_or_default();
        let process = &self.process;
        process.command.gone().await;
        notes.extend(process.command.exit().unwrap_or_default().notes());
        process.finish(notes);
        if process.streams != Streams::OutputOnly {
            self.record_exit().await;
        }
    }

    /// Returns the gate's last notes. It fails only when the thread closes.
    async fn serve_holds(&self, mut gated: Gated) -> Result<Vec<String>> {
        loop {
            let hold = tokio::select! {
                biased;
                () = self.process.command.gone() => return Ok(gated.warden.take_notes()),
                hold = gated.warden.held() => hold,
            };
            gated = self.ask_in_job(gated, hold).await?;
        }
    }

    /// The job belongs to the open turn, so that its owner sees it, or else to the first job's.
    async fn ask_in_job(&self, mut gated: Gated, hold: Hold) -> Result<Gated> {
        let open = lock(&self.thread.turns).open.clone();
        let (scope, events) = match open {
            Some(Turn { scope, events, .. }) => (scope, events),
            None => (self.origin.scope.clone(), None),
        };
        let tool = Kind::ProcessIo.tool();
        let input = Map::from_iter([("process_id".to_owned(), json!(self.process.id))]);
        let observer = observer(self.thread.services.clone(), &self.claim, events, tool, &input);
        let (hand_back, handed_back) = oneshot::channel();
        let process = self.process.clone();
        let thread = self.thread.clone();
        let claim = self.claim.clone();
        let work = move |job: Arc<Job>| {
            let mut context = JobContext::new(thread, claim, job.clone(), Permits::none());
            async move {
                process.set_asking(Some(job));
                let refusal = tokio::select! {
                    () = process.command.gone() => None,
                    refusal = gated.put_to_person(&mut context, &hold) => refusal,
                };
                if let Some(note) = &refusal {
                    process.add_refusal(note.clone());
                }
                process.set_asking(None);
                let _ = hand_back.send(gated);
                refusal.map_or_else(|| went_on(&process), WorkReport::failure)
            }
            .boxed()
        };
        let start = |job| Message::Start { tool, scope, observer, work: Box::new(work), job };
        self.thread.address.ask(start).await?;
        Ok(handed_back.await?)
    }

    /// The job that started the process was over long before its status was known.
    async fn record_exit(&self) {
        let mut changes = self.origin.watch();
        let Ok(view) = changes.wait_for(|view| view.status.is_final()).await else { return };
        let mut view = view.clone();
        let stopped = self.process.is_stopped_by_user().then(|| Entry::STOPPED.to_owned());
        view.exit = stopped.or_else(|| self.process.command.exit()?.summary());
        let recorder = &self.thread.services.recorder;
        recorder.record(&self.claim.workspace, &self.origin, &view, &self.summary);
    }
}

fn went_on(process: &Process) -> WorkReport {
    let metadata = json!({"process_id": process.id, "running": process.command.is_running()});
    let result = ToolResult::new(process.title.clone(), String::new(), metadata);
    WorkReport { result: Some(result), ..WorkReport::default() }
}
