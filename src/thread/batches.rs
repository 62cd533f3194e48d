//! A thread's batches: the jobs that each has started, and the `request_id`s that have been used.

use std::collections::{BTreeSet, VecDeque};
use std::sync::{Arc, Mutex, Weak};

use tokio::sync::watch;

use super::job::Job;
use crate::refusal::Refusal;
use crate::scope::Id;
use crate::tasks::lock;
use crate::tools::Tool;

const MOST_OPEN: usize = 8;
const MOST_KEPT: usize = 16;
/// Older batches are forgotten early when their results take more than this.
const MOST_KEPT_BYTES: usize = 48 << 20;
const MOST_REQUESTS: usize = 4096;

#[derive(Debug)]
pub struct Batch {
    /// It stands for the whole, and has no card or log entry of its own.
    pub job: Arc<Job>,
    /// The tool of each call.
    pub tools: Vec<&'static Tool>,
    /// The jobs of the calls that have started, in order.
    pub(super) started: watch::Sender<Vec<Arc<Job>>>,
    sent: Mutex<SentResults>,
}

/// What a batch's replies have carried so far.
#[derive(Clone, Debug, Default)]
pub struct SentResults {
    /// The numbers of the calls, from 1.
    pub calls: BTreeSet<usize>,
    pub has_ended: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub struct RequestKey {
    pub turn_id: Id,
    pub request_id: String,
}

#[derive(Debug)]
struct UsedRequest {
    key: RequestKey,
    calls_hash: u64,
    batch: Weak<Batch>,
}

#[derive(Debug, Default)]
pub struct Batches {
    /// Held from the look for a `request_id` until its batch is added.
    pub(super) door: tokio::sync::Mutex<()>,
    /// Oldest first, like `requests`.
    kept: Mutex<VecDeque<Arc<Batch>>>,
    requests: Mutex<VecDeque<UsedRequest>>,
}

impl Batch {
    pub(super) fn new(job: Arc<Job>, tools: Vec<&'static Tool>) -> Self {
        Self { job, tools, started: watch::Sender::default(), sent: Mutex::default() }
    }

    pub fn sent(&self) -> SentResults {
        lock(&self.sent).clone()
    }

    pub fn mark_sent(&self, calls: impl Iterator<Item = usize>, has_ended: bool) {
        let mut sent = lock(&self.sent);
        sent.calls.extend(calls);
        sent.has_ended |= has_ended;
    }

    pub fn steps(&self) -> Vec<Arc<Job>> {
        self.started.borrow().clone()
    }

    /// Its first call that is not over.
    pub fn open_step(&self) -> Option<Arc<Job>> {
        self.started.borrow().iter().find(|job| !job.status().is_final()).cloned()
    }

    /// Waits until `count` calls have started, or it is over. Gives the last of them.
    pub async fn step(&self, count: usize) -> Option<Arc<Job>> {
        let mut started = self.started.subscribe();
        let mut whole = self.job.watch();
        tokio::select! {
            _ = started.wait_for(|jobs| jobs.len() >= count) => {}
            _ = whole.wait_for(|view| view.status.is_final()) => {}
        }
        self.started.borrow().get(count - 1).cloned()
    }

    fn is_open(&self) -> bool {
        !self.job.status().is_final()
    }

    fn bytes(&self) -> usize {
        let of_job = |job: &Arc<Job>| {
            let result = job.view().result?;
            let attached: usize = result.attachments.iter().map(|it| it.url.len()).sum();
            Some(result.output.len() + attached)
        };
        self.started.borrow().iter().filter_map(of_job).sum()
    }
}

impl Batches {
    /// The batch that this job stands for, or is a call of.
    pub fn of(&self, job: &Job) -> Option<Arc<Batch>> {
        self.find(&job.id).map(|(batch, _)| batch)
    }

    /// Finds a job that the thread's own table may have forgotten.
    pub(super) fn find(&self, job_id: &str) -> Option<(Arc<Batch>, Arc<Job>)> {
        lock(&self.kept).iter().rev().find_map(|batch| {
            let mut jobs = batch.steps().into_iter().chain([batch.job.clone()]);
            Some((batch.clone(), jobs.find(|job| *job.id == *job_id)?))
        })
    }

    /// The batch that had this `request_id`, if one did.
    pub(super) fn repeated(
        &self,
        key: &RequestKey,
        calls_hash: u64,
    ) -> Result<Option<Arc<Batch>>, Refusal> {
        let requests = lock(&self.requests);
        let Some(used) = requests.iter().rfind(|used| used.key == *key) else { return Ok(None) };
        let advice = match used.batch.upgrade() {
            _ if used.calls_hash != calls_hash => {
                "This request_id was used for other calls, so nothing was run. Use a new one."
            }
            None => {
                "The batch with this request_id has run already, and its results are no longer \
                 kept. Nothing was run again."
            }
            batch => return Ok(batch),
        };
        Err(Refusal::Conflict(advice.to_owned()))
    }

    pub(super) fn require_room(&self) -> Result<(), Refusal> {
        if lock(&self.kept).iter().filter(|batch| batch.is_open()).count() < MOST_OPEN {
            return Ok(());
        }
        Err(Refusal::Limit(format!(
            "This thread has {MOST_OPEN} batches that are not over, so this one was not started. \
             Wait for one or cancel it, then call again."
        )))
    }

    pub(super) fn add(&self, batch: &Arc<Batch>, key: Option<RequestKey>, calls_hash: u64) {
        let mut kept = lock(&self.kept);
        while kept.len() >= MOST_KEPT
            || kept.iter().map(|batch| batch.bytes()).sum::<usize>() > MOST_KEPT_BYTES
        {
            let Some(oldest) = kept.iter().position(|batch| !batch.is_open()) else { break };
            kept.remove(oldest);
        }
        kept.push_back(batch.clone());
        let Some(key) = key else { return };
        let mut requests = lock(&self.requests);
        if requests.len() == MOST_REQUESTS {
            requests.pop_front();
        }
        requests.push_back(UsedRequest { key, calls_hash, batch: Arc::downgrade(batch) });
    }
}
