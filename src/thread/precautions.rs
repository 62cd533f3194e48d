//! What happens around a command: a checkpoint before it, and a look at the protected files after it.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use tracing::Instrument;

use super::Thread;
use super::claim::Claim;
use super::driver::Driver;
use super::link::Link;
use crate::sandbox::Mark;
use crate::scope::Id;
use crate::tasks::{blocking, lock};

/// A command after this much quiet starts a new piece of work: one turn may last a whole session.
const QUIET: Duration = Duration::from_secs(60);
/// How long a background process's change to a protected file can stand.
const PATROL: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub struct Precautions {
    /// The turn and time of the last command. Locked during a checkpoint, so that no command overtakes it.
    last_command: Arc<tokio::sync::Mutex<Option<(Id, Instant)>>>,
    /// Set while processes outlive their command.
    background: Mutex<Option<Mark>>,
    /// What a patrol has put back, for the next command's reply.
    report: Mutex<Option<String>>,
}

impl Precautions {
    fn inspect(&self, claim: &Claim) {
        if let Some(report) =
            lock(&self.background).as_ref().and_then(|mark| claim.shield.after_command(mark))
        {
            tracing::warn!("{report}");
            *lock(&self.report) = Some(report);
        }
    }
}

impl Driver {
    pub async fn before_command(&mut self) -> Result<()> {
        let thread = self.thread.clone();
        let mut last =
            self.unless_stopped(thread.precautions.last_command.clone().lock_owned()).await?;
        let turn = self.job.scope.turn_id.clone();
        let due = last
            .as_ref()
            .is_none_or(|(last_turn, time)| *last_turn != turn || time.elapsed() >= QUIET);
        if due {
            let (claim, job) = (self.claim.clone(), self.job.reference());
            let checkpoint = blocking(move || {
                let taken = claim.workspace.checkpoint(&job);
                *last = Some((turn, Instant::now()));
                taken
            });
            if let Err(error) = self.unless_stopped(checkpoint).await? {
                self.notes.push(format!("No checkpoint was taken: {error:#}."));
            }
        } else {
            *last = Some((turn, Instant::now()));
        }
        thread.precautions.inspect(&self.claim);
        self.command = Some(self.claim.shield.before_command()?);
        Ok(())
    }

    pub fn after_command(&mut self) {
        let Some(mark) = self.command.take() else { return };
        let precautions = &self.thread.precautions;
        self.notes.extend(
            self.claim
                .shield
                .after_command(&mark)
                .into_iter()
                .chain(lock(&precautions.report).take()),
        );
        if self.route.link.has_processes() && lock(&precautions.background).replace(mark).is_none()
        {
            let patrol = patrol(self.thread.clone(), self.claim.clone(), self.route.link.clone());
            self.thread.services.tasks.spawn(patrol.in_current_span());
        }
    }
}

async fn patrol(thread: Arc<Thread>, claim: Arc<Claim>, mut link: Arc<Link>) {
    while link.has_processes() {
        link.gone.run_until_cancelled(tokio::time::sleep(PATROL)).await;
        thread.precautions.inspect(&claim);
        // A worker that has taken this one's place found a patrol under way, and started none.
        link = thread.worker().filter(|_| !link.has_processes()).unwrap_or(link);
    }
    lock(&thread.precautions.background).take();
}
