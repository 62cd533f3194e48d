//! `notioncode approve`

use std::collections::HashSet;
use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use console::style;
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::clients::sign_ins;
use super::terminal::{diff, one_line, plain, say, say_json};
use crate::auth::oauth::{self, Authority, Scope};
use crate::control::{Client, Request};
use crate::engine::Pending;
use crate::store::Store;
use crate::thread::Reply;

const POLL: Duration = Duration::from_millis(250);
/// A server that is suspended must not hide the others' requests.
const PATIENCE: Duration = Duration::from_secs(3);
const REMEMBERED: usize = 4096;

/// Show the permission requests of every running server and the OAuth sign-ins, and answer them
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  notioncode approve --watch\n  notioncode approve per_0123 --reject\n  \
                        notioncode approve BCDF-GHJK --read-only"
)]
pub struct Approve {
    /// Answer this one instead of asking: a request's id, its job's, or the code on a sign-in's page
    id: Option<String>,
    /// Reject it instead of allowing it
    #[arg(long, requires = "id")]
    reject: bool,
    /// Grant a sign-in no more than tools:read
    #[arg(long, conflicts_with_all = ["reject", "json"])]
    read_only: bool,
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
        let store = Store::open(&state)?;
        let authority = || Authority::new(store.clone());
        let limit =
            (!self.reject).then_some(if self.read_only { Scope::Read } else { Scope::Execute });
        let (mut waiting, mut signing_in) = (find(&state).await?, authority().waiting()?);
        if self.json {
            let requests: Vec<_> = waiting.iter().map(|(_, pending)| pending).collect();
            let sign_ins: Vec<_> = signing_in.iter().map(sign_ins::to_json).collect();
            return Ok(say_json(&serde_json::json!({"requests": requests, "sign_ins": sign_ins}))?);
        }
        if let Some(id) = self.id.as_deref().map(str::trim) {
            let found = waiting
                .iter()
                .find(|(_, pending)| *pending.request.id == *id || *pending.job_id == *id);
            let Some((client, pending)) = found else {
                return sign_ins::answer(&authority(), id, limit);
            };
            ensure!(
                !self.read_only,
                "--read-only is for a sign-in's code; leave it out, or use --reject"
            );
            show(pending)?;
            return answer(client, pending, if self.reject { Reply::Reject } else { Reply::Once })
                .await;
        }
        if waiting.is_empty() && signing_in.is_empty() {
            say(if self.watch {
                "Waiting for requests. Press Ctrl-C to stop."
            } else {
                "No request is waiting."
            })?;
        }
        let mut desk = Desk::open();
        loop {
            for (client, pending) in &waiting {
                desk.review(client, pending).await?;
            }
            let wants_code = desk.offer(&signing_in)?;
            if !self.watch && !wants_code {
                return Ok(());
            }
            if let Some(line) = desk.pause(wants_code).await {
                let answered = if line.trim().is_empty() {
                    Ok(())
                } else {
                    sign_ins::answer(&authority(), &line, limit)
                };
                if !self.watch {
                    return answered;
                }
                answered.or_else(|error| say(format!("Not answered: {error}.")))?;
            }
            (waiting, signing_in) = (find(&state).await?, authority().waiting()?);
        }
    }
}

async fn find(state: &Path) -> Result<Vec<(Client, Pending)>> {
    let mut waiting = Vec::new();
    for client in Client::all(state)? {
        match tokio::time::timeout(PATIENCE, client.approvals())
            .await
            .context("it does not answer")
            .flatten()
        {
            Ok(requests) => {
                waiting.extend(requests.into_iter().map(|pending| (client.clone(), pending)))
            }
            Err(error) => writeln!(
                io::stderr(),
                "notioncode: skipping the server with pid {}: {error}",
                client.address.pid
            )?,
        }
    }
    Ok(waiting)
}

/// Shows each request once and, on a terminal, asks about it.
pub struct Desk {
    typed: Option<mpsc::Receiver<String>>,
    shown: HashSet<String>,
    /// Whether the last thing on the screen is the prompt for a code.
    is_prompting: bool,
}

impl Desk {
    pub fn open() -> Self {
        let typed = (io::stdin().is_terminal() && io::stdout().is_terminal()).then(|| {
            let (sender, typed) = mpsc::channel(64);
            std::thread::spawn(move || {
                io::stdin()
                    .lines()
                    .map_while(Result::ok)
                    .try_for_each(|line| sender.blocking_send(line))
            });
            typed
        });
        Self { typed, shown: HashSet::new(), is_prompting: false }
    }

    pub async fn review(&mut self, client: &Client, pending: &Pending) -> Result<()> {
        let id = &pending.request.id;
        if !self.is_new(id) {
            return Ok(());
        }
        show(pending)?;
        let Some(typed) = &mut self.typed else {
            return Ok(say(format!("Allow it with `notioncode approve {id}`, or add --reject."))?);
        };
        // What was typed before this request showed is no answer to it.
        while typed.try_recv().is_ok() {}
        let withdrawn = async {
            while client
                .approvals()
                .await
                .is_ok_and(|open| open.iter().any(|open| open.request.id == *id))
            {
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

    /// Returns whether a code can be typed now. It does not wait for one, or a stranger could hold up other requests.
    fn offer(&mut self, requests: &[oauth::Request]) -> io::Result<bool> {
        let unseen: Vec<_> = requests.iter().filter(|request| self.is_new(&request.id)).collect();
        unseen.into_iter().try_for_each(sign_ins::show)?;
        if !requests.is_empty() && !self.is_prompting {
            match self.typed {
                Some(_) => write!(io::stdout(), "{}", sign_ins::PROMPT)
                    .and_then(|()| io::stdout().flush())?,
                None => say(sign_ins::ADVICE)?,
            }
        }
        self.is_prompting = !requests.is_empty();
        Ok(self.is_prompting && self.typed.is_some())
    }

    /// Waits until the next poll, or for a line if one is wanted.
    async fn pause(&mut self, wants_line: bool) -> Option<String> {
        let Some(typed) = self.typed.as_mut().filter(|_| wants_line) else {
            sleep(POLL).await;
            return None;
        };
        let line = tokio::time::timeout(POLL, typed.recv()).await.ok()?;
        self.is_prompting = false;
        if line.is_none() {
            self.typed = None;
        }
        line
    }

    fn is_new(&mut self, id: &str) -> bool {
        if self.shown.len() >= REMEMBERED {
            self.shown.clear();
        }
        let is_new = self.shown.insert(id.to_owned());
        self.is_prompting &= !is_new;
        is_new
    }
}

/// Every line of the request is set off by a bar, so that none can pass for ours.
fn show(pending: &Pending) -> io::Result<()> {
    let request = &pending.request;
    let title = format!(
        "{} wants {} permission in {}",
        pending.tool,
        request.permission,
        pending.root.display()
    );
    say(format!("\n{}  {}", style(&request.id).bold(), one_line(title)))?;
    let detail = if request.metadata["diff"].is_string() {
        diff(&request.detail())
    } else {
        plain(&request.detail())
    };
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
