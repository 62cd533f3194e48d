//! What happens around a command: a checkpoint before it, and a look at the protected files after.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::sync::watch;
use tracing::Instrument;

use super::claim::Claim;
use super::job::Job;
use super::message::Overview;
use crate::sandbox::Mark;
use crate::scope::Id;
use crate::tasks::{blocking, lock};

/// A command after this much quiet starts a new piece of work: one turn may last a whole session.
const QUIET: Duration = Duration::from_secs(60);
/// How long a background process's change to a protected file can stand.
const PATROL: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub struct Precautions {
    /// The turn and time of the last command. Locked during a checkpoint, so that no command
    /// overtakes it.
    last_command: Mutex<Option<(Id, Instant)>>,
    /// Set while processes outlive their command.
    background: Mutex<Option<Mark>>,
    /// What a patrol has put back, for the next command's reply.
    report: Mutex<Option<String>>,
}

pub struct Watched {
    claim: Arc<Claim>,
    mark: Mark,
    notes: Vec<String>,
}

impl Precautions {
    pub async fn before_command(self: &Arc<Self>, claim: Arc<Claim>, job: &Job) -> Result<Watched> {
        let this = self.clone();
        let turn = job.scope.turn_id.clone();
        let job = job.reference();
        blocking(move || {
            let mut last = lock(&this.last_command);
            let is_fresh = |(last, time): &(Id, Instant)| *last == turn && time.elapsed() < QUIET;
            let mut notes = Vec::new();
            if !last.as_ref().is_some_and(is_fresh)
                && let Err(error) = claim.workspace.checkpoint(&job)
            {
                notes.push(format!("No checkpoint was taken: {error:#}."));
            }
            *last = Some((turn, Instant::now()));
            this.inspect(&claim);
            Ok(Watched { mark: claim.shield.before_command()?, claim, notes })
        })
        .await
    }

    /// Returns the notes for the model.
    pub async fn after_command(
        self: &Arc<Self>,
        Watched { claim, mark, mut notes }: Watched,
        overview: watch::Receiver<Overview>,
    ) -> Vec<String> {
        let shield = claim.shield.clone();
        let ended = mark.clone();
        notes.extend(blocking(move || shield.after_command(&ended)).await);
        notes.extend(lock(&self.report).take());
        if has_processes(&overview) && lock(&self.background).replace(mark).is_none() {
            tokio::spawn(self.clone().patrol(claim, overview).in_current_span());
        }
        notes
    }

    async fn patrol(self: Arc<Self>, claim: Arc<Claim>, overview: watch::Receiver<Overview>) {
        loop {
            let is_last = !has_processes(&overview);
            let this = self.clone();
            let claim = claim.clone();
            blocking(move || this.inspect(&claim)).await;
            if is_last && !has_processes(&overview) {
                break;
            }
            tokio::time::sleep(PATROL).await;
        }
        lock(&self.background).take();
    }

    fn inspect(&self, claim: &Claim) {
        let mark = lock(&self.background).clone();
        if let Some(report) = mark.and_then(|mark| claim.shield.after_command(&mark)) {
            tracing::warn!("{report}");
            *lock(&self.report) = Some(report);
        }
    }
}

fn has_processes(overview: &watch::Receiver<Overview>) -> bool {
    overview.borrow().processes.iter().any(|process| process.command.is_running())
}
