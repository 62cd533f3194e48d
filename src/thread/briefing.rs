//! Gives a thread its project's brief, or else the root's instructions with its first result.

use std::sync::atomic::{AtomicBool, Ordering};

use super::claim::Claim;
use super::host_brief::{hide_unreadable, leeway};
use super::processes::ProcessSummary;
use super::services::Services;
use crate::brief::{self, BRIEF_BYTES, BriefRequest, ProjectFiles, RootInstructions};
use crate::config::{ProjectSettings, ReadRules};
use crate::tasks::blocking;
use crate::worker::protocol::HostRules;

/// Who a brief is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BriefFor {
    Client,
    /// One with only `tools:read`, which sees no processes.
    Reader,
    /// A chat, whose host has given it the instructions and skills.
    Chat,
}

/// Whether a thread has been given the root's instructions.
#[derive(Debug, Default)]
pub struct Instructed(AtomicBool);

impl Instructed {
    /// Says whether it had not been until now.
    pub fn mark(&self) -> bool {
        !self.0.swap(true, Ordering::Relaxed)
    }

    /// The instructions, if there are any and the thread has not had them.
    pub(super) async fn owed(
        &self,
        claim: &Claim,
        services: &Services,
    ) -> Option<RootInstructions> {
        if self.0.load(Ordering::Relaxed) {
            return None;
        }
        let files = files(claim, &claim.settings(services), None).await;
        let found = blocking(move || RootInstructions::find(&files)).await;
        self.0.fetch_or(found.is_none(), Ordering::Relaxed);
        found
    }
}

pub(super) async fn compose(
    claim: &Claim,
    services: &Services,
    mut processes: Vec<ProcessSummary>,
    audience: BriefFor,
    host: Option<&HostRules>,
) -> String {
    processes.retain(|process| process.running && audience != BriefFor::Reader);
    let request = BriefRequest {
        with_instructions: audience != BriefFor::Chat,
        processes: processes.into_iter().map(|it| (it.process_id, it.command)).collect(),
        budget: BRIEF_BYTES.min(services.settings.limits.reply_bytes * 3 / 4),
        edits: host.map(|host| leeway(host, "edit")).unwrap_or_default(),
        commands: host.map(|host| leeway(host, "bash")).unwrap_or_default(),
    };
    let project = claim.settings(services);
    let files = files(claim, &project, host).await;
    blocking(move || brief::compose(&files, &project.settings, &request)).await
}

async fn files(claim: &Claim, project: &ProjectSettings, host: Option<&HostRules>) -> ProjectFiles {
    let [shared, own] = &project.rules;
    let mut rules = vec![shared, own, &project.starters_rules];
    rules.extend(&claim.terms.permissions);
    let mut reading = ReadRules::new(&rules);
    if let Some(host) = host {
        hide_unreadable(host, claim.root(), &mut reading);
    }
    ProjectFiles::open(claim.root(), &claim.secrets, reading).await
}
