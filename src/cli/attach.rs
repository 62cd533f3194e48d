//! `notioncode attach`

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use serde::Deserialize;
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::Listen;
use super::prompter::{self, Prompter};
use super::terminal::{one_line, say};
use crate::config::Settings;
use crate::control::{self, Client, ControlRequest, ServerStatus};
use crate::sandbox::user_variables;
use crate::scope::{Id, Scope};
use crate::server::Signals;
use crate::thread::{JobStatus, Terms};

const POLL_SECONDS: f64 = 25.0;
const RELEASE_TIMEOUT: Duration = Duration::from_secs(10);

/// Offer a project through the shared daemon until interrupted, and print the ids to paste into any
/// chat
#[derive(clap::Args)]
#[command(after_help = "Example:\n  notioncode attach ~/code/app")]
pub struct Attach {
    /// The project's folder
    #[arg(default_value = ".")]
    dir: PathBuf,
    #[command(flatten)]
    listen: Listen,
}

struct AttachedProject {
    settings: Settings,
    root: PathBuf,
    owner_id: Id,
    env_id: Id,
    thread_id: Id,
}

#[derive(Deserialize)]
struct PolledEvents {
    events: Vec<PolledEntry>,
    cursor: u64,
    gap: bool,
}

#[derive(Deserialize)]
struct PolledEntry {
    event: PolledEvent,
}

#[derive(Deserialize)]
struct PolledEvent {
    job: PolledJob,
}

#[derive(Deserialize)]
struct PolledJob {
    status: JobStatus,
}

impl Attach {
    pub async fn run(self) -> Result<()> {
        let settings = self.listen.settings()?;
        let root = settings.check_root(&self.dir)?;
        let [owner_id, env_id, thread_id] = ["owner", "env", "thread"].map(Id::mint);
        let project = AttachedProject { settings, root, owner_id, env_id, thread_id };
        let mut signals = Signals::new()?;
        let outcome = tokio::select! {
            outcome = project.stay_attached() => outcome,
            () = signals.next() => Ok(()),
        };
        if let Some(client) = Client::daemon(&project.settings.paths.state)? {
            let release = ControlRequest::Release { owner_id: project.owner_id };
            let _ = timeout(RELEASE_TIMEOUT, client.send(&release)).await;
        }
        outcome
    }
}

impl AttachedProject {
    async fn stay_attached(&self) -> Result<()> {
        let mut prompter = Prompter::open();
        let (mut client, mut scope) = self.attach().await?;
        loop {
            self.show(&client, &scope).await?;
            let (asked, mut requests) = mpsc::channel(1);
            let review = async {
                while requests.recv().await.is_some() {
                    for pending in client.approvals(false).await? {
                        if pending.scope == scope {
                            prompter.review(&client, &pending).await?;
                        }
                    }
                }
                anyhow::Ok(())
            };
            tokio::select! { _ = self.follow(&client, asked) => {}, _ = review => {} }
            say(
                "\nThe daemon or the claim has gone. Attaching again as soon as that is possible.",
            )?;
            control::wait_if_stopped(&self.settings.paths.state).await;
            (client, scope) = self.attach().await?;
        }
    }

    /// A turn cannot be reopened, so each attachment has a new one.
    async fn attach(&self) -> Result<(Client, Scope)> {
        let Self { owner_id, env_id, thread_id, .. } = self;
        let terms = Terms {
            env: Some(user_variables()),
            watched: Some(prompter::is_interactive()),
            settings: Some(self.settings.for_claim()),
            ..Terms::default()
        };
        let client = control::claim(&self.settings, owner_id, env_id, &self.root, terms).await?;
        let scope = Scope {
            env_id: env_id.clone(),
            thread_id: thread_id.clone(),
            turn_id: Id::mint("turn"),
        };
        client
            .send(&ControlRequest::Fence {
                owner_id: owner_id.clone(),
                env_id: env_id.clone(),
                thread_id: thread_id.clone(),
            })
            .await?;
        client
            .send(&ControlRequest::Begin { owner_id: owner_id.clone(), scope: scope.clone() })
            .await?;
        Ok((client, scope))
    }

    async fn show(&self, client: &Client, scope: &Scope) -> Result<()> {
        let status = client.call::<ServerStatus>(&ControlRequest::Status { memory: false }).await;
        let public_url = status.map_or(self.settings.public_url.clone(), |it| it.public_url);
        let url = public_url.as_ref().or(client.address.mcp_url.as_ref());
        Ok(say(format!(
            "Attached {} to {}\nPaste these lines into your chat. They work until you press \
             Ctrl-C.\n\n{scope}\n",
            one_line(self.root.display()),
            url.map_or("the daemon", |url| url.as_str()),
        ))?)
    }

    /// Polling also renews the lease. Returns only on failure.
    async fn follow(&self, client: &Client, asked: mpsc::Sender<()>) -> Result<()> {
        let mut cursor = 0;
        loop {
            let request = ControlRequest::Events {
                owner_id: self.owner_id.clone(),
                cursor,
                wait_seconds: Some(POLL_SECONDS),
            };
            let batch: PolledEvents = client.call(&request).await?;
            cursor = batch.cursor;
            let mut statuses = batch.events.iter().map(|entry| entry.event.job.status);
            if batch.gap || statuses.any(|status| status == JobStatus::AwaitingPermission) {
                let _ = asked.try_send(());
            }
        }
    }
}
