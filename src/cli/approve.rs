//! `notioncode approve`

use std::collections::HashSet;
use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use console::style;
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::terminal::{diff, one_line, plain, say, say_json};
use crate::control::{Client, Request};
use crate::execution::{Id, Pending, Reply};

const POLL: Duration = Duration::from_millis(250);
/// A server that is suspended must not hide the others' requests.
const PATIENCE: Duration = Duration::from_secs(3);
const REMEMBERED: usize = 4096;

/// Show the permission requests of every running server, and answer them
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  notioncode approve --watch\n  notioncode approve per_0123 --reject")]
pub struct Approve {
    /// Answer this request (its id, or its job's) instead of asking
    id: Option<String>,
    /// Reject it instead of allowing it once
    #[arg(long, requires = "id")]
    reject: bool,
    /// Keep waiting for new requests
    #[arg(long, conflicts_with_all = ["id", "json"])]
    watch: bool,
    /// List the requests as JSON
    #[arg(long, conflicts_with = "id")]
    json: bool,
}

impl Approve {
    pub async fn run(self) -> Result<()> {
        let state = super::settings()?.paths.state;
        let mut waiting = find(&state).await?;
        if self.json {
            let requests: Vec<_> = waiting.iter().map(|(_, pending)| pending).collect();
            return Ok(say_json(&serde_json::json!({"requests": requests}))?);
        }
        if let Some(id) = self.id.as_deref().map(str::trim) {
            let found = waiting.iter().find(|(_, pending)| *pending.request.id == *id || *pending.job_id == *id);
            let (client, pending) =
                found.context("no such request is waiting; `notioncode approve` lists those that are")?;
            show(pending)?;
            return answer(client, pending, if self.reject { Reply::Reject } else { Reply::Once }).await;
        }
        if waiting.is_empty() {
            say(if self.watch { "Waiting for requests. Press Ctrl-C to stop." } else { "No request is waiting." })?;
        }
        let mut desk = Desk::open();
        loop {
            for (client, pending) in &waiting {
                desk.review(client, pending).await?;
            }
            if !self.watch {
                return Ok(());
            }
            sleep(POLL).await;
            waiting = find(&state).await?;
        }
    }
}

async fn find(state: &Path) -> Result<Vec<(Client, Pending)>> {
    let mut waiting = Vec::new();
    for client in Client::all(state)? {
        match tokio::time::timeout(PATIENCE, client.approvals()).await.context("it does not answer").flatten() {
            Ok(requests) => waiting.extend(requests.into_iter().map(|pending| (client.clone(), pending))),
            Err(error) => {
                writeln!(io::stderr(), "notioncode: skipping the server with pid {}: {error}", client.address.pid)?
            }
        }
    }
    Ok(waiting)
}

/// Shows each request once and, on a terminal, asks about it.
pub struct Desk {
    typed: Option<mpsc::Receiver<String>>,
    shown: HashSet<Id>,
}

impl Desk {
    pub fn open() -> Self {
        let typed = (io::stdin().is_terminal() && io::stdout().is_terminal()).then(|| {
            let (sender, typed) = mpsc::channel(64);
            std::thread::spawn(move || {
                io::stdin().lines().map_while(Result::ok).try_for_each(|line| sender.blocking_send(line))
            });
            typed
        });
        Self { typed, shown: HashSet::new() }
    }

    pub async fn review(&mut self, client: &Client, pending: &Pending) -> Result<()> {
        let id = &pending.request.id;
        if self.shown.len() >= REMEMBERED {
            self.shown.clear();
        }
        if !self.shown.insert(id.clone()) {
            return Ok(());
        }
        show(pending)?;
        let Some(typed) = &mut self.typed else {
            return Ok(say(format!("Allow it with `notioncode approve {id}`, or add --reject."))?);
        };
        // What was typed before this request showed is no answer to it.
        while typed.try_recv().is_ok() {}
        let withdrawn = async {
            while client.approvals().await.is_ok_and(|open| open.iter().any(|open| open.request.id == *id)) {
                sleep(POLL).await;
            }
        };
        write!(io::stdout(), "Allow once? [y]es, [n]o, or Enter to leave it waiting: ")?;
        io::stdout().flush()?;
        let line = tokio::select! {
            line = typed.recv() => line.unwrap_or_default(),
            () = withdrawn => return Ok(say("\nIt is no longer waiting.")?),
        };
        let answered = match line.trim().to_lowercase().as_str() {
            "y" | "yes" => answer(client, pending, Reply::Once).await,
            "n" | "no" => answer(client, pending, Reply::Reject).await,
            _ => Ok(say(format!("Left waiting. Answer later with `notioncode approve {id}`."))?),
        };
        answered.or_else(|error| Ok(say(format!("Not answered: {error}."))?))
    }
}

/// Every line of the request is set off by a bar, so that none can pass for ours.
fn show(pending: &Pending) -> io::Result<()> {
    let request = &pending.request;
    let title = format!("{} wants {} permission in {}", pending.tool, request.permission, pending.root.display());
    say(format!("\n{}  {}", style(&request.id).bold(), one_line(title)))?;
    let detail = if request.metadata["diff"].is_string() { diff(&request.detail()) } else { plain(&request.detail()) };
    detail.lines().try_for_each(|line| say(format!("  | {line}")))?;
    if request.metadata["protected"] == true {
        say(style("Git or OpenCode will obey this file, outside the sandbox.").yellow())?;
    }
    Ok(())
}

async fn answer(client: &Client, pending: &Pending, reply: Reply) -> Result<()> {
    client.send(&Request::Approve { permission_id: pending.request.id.to_string(), reply }).await?;
    Ok(say(if reply == Reply::Once { "Allowed once." } else { "Rejected." })?)
}
