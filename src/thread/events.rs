//! A bounded queue of job events. Pushing never waits, so a stalled reader slows nobody.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde::Serialize;
use serde_json::Value;
use tokio::sync::Notify;

use super::job::{JobChange, JobView};
use crate::config::Limits;
use crate::scope::Scope;
use crate::tasks::lock;
use crate::tools::ToolResult;
use crate::tools::budget::size;

#[derive(Debug, Serialize)]
pub struct Event {
    #[serde(rename = "type")]
    pub kind: JobChange,
    pub job: JobView,
    /// Only at the start.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input: Option<Value>,
    pub scope: Scope,
}

#[derive(Clone, Debug, Serialize)]
pub struct Numbered {
    pub sequence: u64,
    pub event: Arc<Event>,
    #[serde(skip)]
    bytes: usize,
}

#[derive(Debug, Serialize)]
pub struct EventBatch {
    pub events: Vec<Numbered>,
    pub cursor: u64,
    /// Whether events that the reader has not seen were dropped. Superseded progress does not
    /// count.
    pub gap: bool,
}

#[derive(Debug)]
pub struct Events {
    queue: Mutex<Queue>,
    changed: Notify,
}

#[derive(Debug, Default)]
struct Queue {
    entries: VecDeque<Numbered>,
    bytes: usize,
    progress_entries: usize,
    latest: u64,
    /// The highest cursor that a reader has been given.
    issued: u64,
    /// The highest sequence that is gone without being superseded.
    dropped: u64,
    closed: bool,
    max_entries: usize,
    max_bytes: usize,
}

impl Event {
    /// It lets go of what is not sent, and could be large: attachments, and a whole request.
    pub(super) fn new(kind: JobChange, job: &JobView, input: Option<Value>, scope: &Scope) -> Self {
        let mut job = job.clone();
        if let Some(question) = &mut job.question {
            question.whole = question.brief.clone();
        }
        if let Some(result) = job.result.as_mut().filter(|result| !result.attachments.is_empty()) {
            let ToolResult { title, output, metadata, .. } = &**result;
            *result = Arc::new(ToolResult::new(title.clone(), output.clone(), metadata.clone()));
        }
        Self { kind, job, input, scope: scope.clone() }
    }
}

impl Events {
    pub fn new(limits: &Limits) -> Arc<Self> {
        let queue =
            Queue { max_entries: limits.events, max_bytes: limits.event_bytes, ..Queue::default() };
        Arc::new(Self { queue: Mutex::new(queue), changed: Notify::new() })
    }

    pub fn push(&self, event: Event) {
        lock(&self.queue).push(event);
        self.changed.notify_waiters();
    }

    /// Ends every wait, now and later.
    pub fn close(&self) {
        lock(&self.queue).closed = true;
        self.changed.notify_waiters();
    }

    pub async fn closed(&self) {
        loop {
            let changed = self.changed.notified();
            if lock(&self.queue).closed {
                return;
            }
            changed.await;
        }
    }

    /// The events after `cursor`, waiting up to `limit` for the first. Those up to `cursor` are
    /// forgotten.
    pub async fn after(&self, cursor: u64, limit: Duration) -> EventBatch {
        let changed = self.changed.notified();
        {
            let mut queue = lock(&self.queue);
            let batch = queue.after(cursor);
            if !batch.events.is_empty() || batch.gap || queue.closed || limit.is_zero() {
                return batch;
            }
        }
        let _ = tokio::time::timeout(limit, changed).await;
        lock(&self.queue).after(cursor)
    }
}

impl Queue {
    fn push(&mut self, event: Event) {
        let superseded = |old: &Numbered| {
            old.event.kind == JobChange::Progress && old.event.job.job_id == event.job.job_id
        };
        if self.progress_entries > 0
            && let Some(index) = self.entries.iter().rposition(superseded)
        {
            self.remove(index);
        }
        self.latest += 1;
        let bytes = size(&event);
        self.bytes += bytes;
        self.progress_entries += usize::from(event.kind == JobChange::Progress);
        self.entries.push_back(Numbered { sequence: self.latest, event: Arc::new(event), bytes });
        while self.entries.len() > self.max_entries
            || (self.bytes > self.max_bytes && self.entries.len() > 1)
        {
            self.drop_oldest();
        }
    }

    fn after(&mut self, cursor: u64) -> EventBatch {
        // A cursor from before a restart or an expiry.
        let foreign = cursor > self.issued;
        let gap = foreign || cursor < self.dropped;
        while !foreign && self.entries.front().is_some_and(|entry| entry.sequence <= cursor) {
            self.drop_oldest();
        }
        self.issued = self.latest;
        EventBatch { events: self.entries.iter().cloned().collect(), cursor: self.latest, gap }
    }

    fn drop_oldest(&mut self) {
        self.dropped = self.remove(0).unwrap_or(self.dropped);
    }

    fn remove(&mut self, index: usize) -> Option<u64> {
        let entry = self.entries.remove(index)?;
        self.bytes -= entry.bytes;
        self.progress_entries -= usize::from(entry.event.kind == JobChange::Progress);
        Some(entry.sequence)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::scope::Id;
    use crate::tools::TOOLS;

    proptest! {
        #![proptest_config(crate::seeded(256))]

        /// A step is a poll, or one of three jobs' progress or update.
        #[test]
        fn a_reader_misses_an_update_only_with_a_gap(
            steps in prop::collection::vec(
                prop::option::weighted(0.9, (0..3_usize, any::<bool>())),
                0..80,
            ),
        ) {
            let id = Id::fixed("id");
            let scope = Scope { env_id: id.clone(), thread_id: id.clone(), turn_id: id };
            let jobs = [0; 3].map(|_| JobView::running(&TOOLS[0], Id::mint("job"), None));
            let mut queue = Queue { max_entries: 8, max_bytes: 1 << 20, ..Queue::default() };
            let (mut cursor, mut updates) = (0, Vec::new());
            for step in steps {
                if let Some((job, is_update)) = step {
                    let kind = if is_update { JobChange::Update } else { JobChange::Progress };
                    queue.push(Event::new(kind, &jobs[job], None, &scope));
                    updates.extend(is_update.then_some(queue.latest));
                    prop_assert!(queue.entries.len() <= 8);
                    continue;
                }
                let batch = queue.after(cursor);
                let entries = batch.events.iter();
                let received = entries.filter(|entry| entry.event.kind == JobChange::Update);
                let received: Vec<_> = received.map(|entry| entry.sequence).collect();
                prop_assert!(updates.ends_with(&received));
                prop_assert!(batch.gap || received == updates);
                prop_assert!(!batch.gap || updates.len() + jobs.len() > 8);
                cursor = batch.cursor;
                updates.clear();
            }
        }
    }
}
