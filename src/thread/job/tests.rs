//! The job table, with paused time.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use proptest::prelude::*;
use serde_json::json;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};

use super::state::{JobState, Stop};
use super::*;
use crate::config::Approver;
use crate::refusal::Refusal;
use crate::scope::{Id, Scope};
use crate::tasks::lock;
use crate::tools::{TOOLS, ToolResult};

const LIMIT: Duration = Duration::from_secs(600);
const RETAINED: usize = 3;
const PERMISSION_ID: &str = "per";

struct Bench {
    table: JobTable,
    /// Every status that the observers were told of.
    seen: Arc<Mutex<Vec<JobStatus>>>,
}

impl Bench {
    fn new() -> Self {
        Self { table: JobTable::new(LIMIT, RETAINED, false), seen: Arc::default() }
    }

    fn start<Work: Future<Output = WorkReport> + Send + 'static>(
        &mut self,
        work: impl FnOnce(Arc<Job>) -> Work,
    ) -> Arc<Job> {
        let seen = self.seen.clone();
        let observer = move |_, _: &Job, view: &JobView| lock(&seen).push(view.status);
        let id = Id::fixed("id");
        let scope = Scope { env_id: id.clone(), thread_id: id.clone(), turn_id: id };
        self.table.start(&TOOLS[0], scope, Box::new(observer), work)
    }

    /// Runs the table, as its thread would, until `awaited` is ready.
    async fn during<T>(&mut self, awaited: impl Future<Output = T>) -> T {
        let mut awaited = std::pin::pin!(awaited);
        loop {
            tokio::select! {
                biased;
                value = &mut awaited => return value,
                () = self.table.step() => {}
            }
        }
    }

    async fn until(&mut self, job: &Job, status: JobStatus) -> JobView {
        let mut changes = job.watch();
        self.during(changes.wait_for(|view| view.status == status)).await.unwrap().clone()
    }
}

fn success() -> WorkReport {
    let result = ToolResult::new(String::new(), "done".to_owned(), json!({}));
    WorkReport { result: Some(result), ..WorkReport::default() }
}

fn question(addressee: Addressee) -> Question {
    let id = Id::fixed(PERMISSION_ID);
    let permission = "edit".to_owned();
    let request = PermissionRequest { id, permission, patterns: Vec::new(), metadata: json!({}) };
    Question::new(request, addressee, 4096)
}

fn answer(reply: Reply, by: Approver) -> Answer {
    Answer { permission_id: PERMISSION_ID.to_owned(), reply, by, reason: None }
}

async fn until_stopped(job: Arc<Job>) -> WorkReport {
    job.stopping.cancelled().await;
    WorkReport::failure("stopped".to_owned())
}

#[tokio::test(start_paused = true)]
async fn a_job_is_stopped_at_its_deadline_and_keeps_its_output() {
    let mut bench = Bench::new();
    let started = Instant::now();
    let job = bench.start(async |job| {
        job.show_progress("so far");
        until_stopped(job).await
    });
    let view = bench.until(&job, JobStatus::Failed).await;
    assert_eq!(started.elapsed(), LIMIT);
    assert!(view.error.unwrap().contains("deadline of 600 s"));
    assert_eq!(&*view.progress.unwrap().output, "so far");
    assert!(lock(&bench.seen).ends_with(&[JobStatus::Cancelling, JobStatus::Failed]));
}

#[tokio::test(start_paused = true)]
async fn waiting_for_an_answer_is_not_the_jobs_time() {
    let mut bench = Bench::new();
    let started = Instant::now();
    let job = bench.start(async |job| {
        sleep(LIMIT / 2).await;
        assert_eq!(job.ask(question(Addressee::Client)).await.unwrap().reply, Reply::Once);
        until_stopped(job).await
    });
    bench.until(&job, JobStatus::AwaitingPermission).await;
    bench.during(sleep(LIMIT * 3 / 4)).await;
    bench.during(job.answer(answer(Reply::Once, Approver::Operator))).await.unwrap();
    let view = bench.until(&job, JobStatus::Failed).await;
    assert_eq!(started.elapsed(), LIMIT + LIMIT * 3 / 4);
    assert_eq!(view.decision, Some(Decision::AllowedBy(Approver::Operator)));
}

#[tokio::test(start_paused = true)]
async fn a_request_that_nobody_answers_says_so() {
    let mut bench = Bench::new();
    let job = bench.start(async |job| {
        assert!(job.ask(question(Addressee::Client)).await.is_none());
        WorkReport::default()
    });
    let view = bench.until(&job, JobStatus::Failed).await;
    assert!(view.error.unwrap().starts_with("Nobody answered"));
    assert!(view.question.is_none());
}

#[tokio::test(start_paused = true)]
async fn an_answer_needs_the_authority_and_counts_once() {
    let mut bench = Bench::new();
    let job = bench.start(async |job| {
        job.ask(question(Addressee::Operator)).await;
        until_stopped(job).await
    });
    bench.until(&job, JobStatus::AwaitingPermission).await;
    let by_client = bench.during(job.answer(answer(Reply::Once, Approver::Client))).await;
    assert!(matches!(by_client, Err(Refusal::Conflict(_))));
    let twice = [0; 2].map(|_| job.answer(answer(Reply::Once, Approver::Operator)));
    let outcomes = bench.during(futures_util::future::join_all(twice)).await;
    assert!(matches!(outcomes[..], [Ok(()), Err(Refusal::Unknown(_))]));
    assert_eq!(job.status(), JobStatus::Running);
}

#[tokio::test(start_paused = true)]
async fn a_client_can_say_no_to_what_needs_a_person_but_not_yes() {
    let mut bench = Bench::new();
    let job = bench.start(async |job| {
        assert_eq!(job.ask(question(Addressee::Person)).await.unwrap().reply, Reply::Reject);
        success()
    });
    bench.until(&job, JobStatus::AwaitingPermission).await;
    assert!(bench.during(job.answer(answer(Reply::Once, Approver::Client))).await.is_err());
    bench.during(job.answer(answer(Reply::Reject, Approver::Client))).await.unwrap();
    assert_eq!(bench.until(&job, JobStatus::Completed).await.decision, Some(Decision::Rejected));
}

#[tokio::test(start_paused = true)]
async fn a_request_goes_when_its_work_stops_waiting() {
    let mut bench = Bench::new();
    let job = bench.start(async |job| {
        let _ = tokio::time::timeout(LIMIT / 2, job.ask(question(Addressee::Person))).await;
        until_stopped(job).await
    });
    bench.until(&job, JobStatus::AwaitingPermission).await;
    assert!(bench.until(&job, JobStatus::Running).await.question.is_none());
}

#[tokio::test(start_paused = true)]
async fn a_panic_settles_its_job_and_no_other() {
    let mut bench = Bench::new();
    let bystander = bench.start(until_stopped);
    let job = bench.start(async |_| panic!("a fault of ours"));
    let view = bench.until(&job, JobStatus::Failed).await;
    assert!(view.error.unwrap().contains("internal error"));
    assert_eq!(bystander.status(), JobStatus::Running);
}

#[tokio::test(start_paused = true)]
async fn a_saved_change_is_completed_however_late_the_cancel() {
    let mut bench = Bench::new();
    let job = bench.start(async |job| {
        job.stopping.cancelled().await;
        WorkReport { saved: true, ..success() }
    });
    job.cancel("it is late");
    assert_eq!(bench.until(&job, JobStatus::Completed).await.error, None);
}

#[tokio::test(start_paused = true)]
async fn only_jobs_that_are_over_are_forgotten() {
    let mut bench = Bench::new();
    let open = bench.start(until_stopped);
    let mut last = Vec::new();
    for _ in 0..5 {
        let job = bench.start(async |_| success());
        bench.until(&job, JobStatus::Completed).await;
        last.push(job.id.clone());
    }
    let kept: Vec<_> = bench.table.jobs().map(|job| job.id.clone()).collect();
    assert_eq!(kept, [open.id.clone(), last[3].clone(), last[4].clone()]);
}

proptest! {
    #![proptest_config(crate::seeded(256))]

    #[test]
    fn no_step_reopens_a_job_or_allows_what_was_stopped(
        steps in prop::collection::vec(0..5_u8, 0..12),
    ) {
        let mut state = JobState::start(LIMIT);
        let mut asked = Vec::new();
        let mut taken = 0;
        for step in steps {
            let before = state.status();
            match step {
                0 => {
                    let (sender, receiver) = oneshot::channel();
                    state.ask(question(Addressee::Client), sender, LIMIT);
                    asked.push(receiver);
                }
                1 => {
                    let is_taken = state.answer(&answer(Reply::Once, Approver::Client)).is_ok();
                    prop_assert_eq!(is_taken, before == JobStatus::AwaitingPermission);
                    taken += usize::from(is_taken);
                }
                2 => state.stop(Stop::Cancelled("a test")),
                3 => state.finish(success(), LIMIT),
                _ => state.finish(WorkReport::failure("no".to_owned()), LIMIT),
            }
            let after = state.status();
            prop_assert!(!before.is_final() || after == before);
            let stays_stopped = [JobStatus::Cancelling, JobStatus::Cancelled].contains(&after);
            prop_assert!(before != JobStatus::Cancelling || stays_stopped);
            prop_assert_eq!(state.deadline().is_some(), !after.is_final() && !stays_stopped);
        }
        let allowed = asked.into_iter().filter_map(|receiver| receiver.now_or_never()?.ok());
        prop_assert_eq!(allowed.count(), taken);
    }
}
