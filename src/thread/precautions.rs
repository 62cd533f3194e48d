//! What happens around a command: a look at the protected files before it and after it.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use tracing::Instrument;

use super::Thread;
use super::claim::Claim;
use super::driver::Driver;
use super::link::Link;
use crate::sandbox::Mark;
use crate::tasks::lock;

/// How long a background process's change to a protected file can stand.
const PATROL: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub struct Precautions {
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
