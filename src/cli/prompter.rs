//! Asks the person at the terminal about permission requests and sign-ins.

use std::collections::HashSet;
use std::io::{self, IsTerminal};
use std::time::Duration;

use anyhow::Result;
use console::style;
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::clients::sign_ins;
use super::terminal::{diff, one_line, plain, prompt, say};
use crate::auth::oauth;
use crate::config::Grant;
use crate::control::{Client, ControlRequest};
use crate::engine::{Consent, Pending};

const POLL: Duration = Duration::from_millis(250);

const REMEMBERED: usize = 4096;
const SETTLED: &str = "is no longer waiting. It was answered elsewhere, or its job has ended.";

/// Shows each request once and, on a terminal, asks about it.
pub struct Prompter {
    typed: Option<mpsc::Receiver<String>>,
    shown: HashSet<String>,
    /// The requests of which the screen last said that they wait.
    left_waiting: HashSet<String>,
    /// Whether the last thing on the screen is the prompt for a code.
    is_prompting: bool,
}

impl Prompter {
    pub fn open() -> Self {
        let typed = if is_interactive() { Some(read_lines()) } else { None };
        Self { typed, shown: HashSet::new(), left_waiting: HashSet::new(), is_prompting: false }
    }

    pub async fn review(&mut self, client: &Client, pending: &Pending) -> Result<()> {
        let id = &pending.request.id;
        if !self.note_shown(id) {
            return Ok(());
        }
        // An "always" may have answered it since it was listed.
        if self.typed.is_some() && !is_waiting(client, id).await {
            return Ok(());
        }
        show(pending)?;
        let Some(typed) = &mut self.typed else {
            self.left_waiting.insert(id.to_string());
            let flags = if pending.always.is_empty() { "--reject" } else { "--always or --reject" };
            return Ok(say(format!("Allow it with `notioncode approve {id}`, or add {flags}."))?);
        };
        // What was typed before this request showed is no answer to it.
        while typed.try_recv().is_ok() {}
        let withdrawn = async {
            while is_waiting(client, id).await {
                sleep(POLL).await;
            }
        };
        let always = if pending.always.is_empty() { "" } else { " [a]lways," };
        prompt(&format!(
            "Allow once? [y]es,{always} [n]o and any reason, or Enter to leave it waiting: "
        ))?;
        let line = tokio::select! {
            line = typed.recv() => line.unwrap_or_default(),
            () = withdrawn => return Ok(say(format!("\nIt {SETTLED}"))?),
        };
        let (word, rest) = line.trim().split_once([' ', ',', ':']).unwrap_or((line.trim(), ""));
        let answered = match (word.to_lowercase().as_str(), rest.trim()) {
            ("y" | "yes", "") => answer(client, pending, Consent::Once, None).await,
            ("a" | "always", "") => answer(client, pending, Consent::Always, None).await,
            ("n" | "no", why) => answer(client, pending, Consent::Reject, Some(why.into())).await,
            _ => {
                self.left_waiting.insert(id.to_string());
                Ok(say(format!("Left waiting. Answer later with `notioncode approve {id}`."))?)
            }
        };
        if let Err(error) = answered {
            say(format!("Not answered: {error}."))?;
        }
        Ok(())
    }

    /// Says which of the requests that were left waiting are not among these any more.
    pub fn mark_settled(&mut self, waiting: &[Pending]) -> io::Result<()> {
        let is_settled = |id: &String| waiting.iter().all(|pending| *pending.request.id != **id);
        for id in self.left_waiting.extract_if(is_settled) {
            say(format!("\n{id} {SETTLED}"))?;
            self.is_prompting = false;
        }
        Ok(())
    }

    /// Returns whether a code can be typed now. It does not wait for one, or a stranger could hold
    /// up other requests.
    pub fn offer(&mut self, requests: &[oauth::SignIn]) -> io::Result<bool> {
        for request in requests {
            if self.note_shown(&request.id) {
                sign_ins::show(request)?;
            }
        }
        if !requests.is_empty() && !self.is_prompting {
            match self.typed {
                Some(_) => prompt(sign_ins::PROMPT)?,
                None => say(sign_ins::ADVICE)?,
            }
        }
        self.is_prompting = !requests.is_empty();
        Ok(self.is_prompting && self.typed.is_some())
    }

    /// Waits until the next poll, or for a line if one is wanted.
    pub async fn pause(&mut self, wants_line: bool) -> Option<String> {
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

    /// Returns whether this is the first time.
    fn note_shown(&mut self, id: &str) -> bool {
        if self.shown.len() >= REMEMBERED {
            self.shown.clear();
            self.left_waiting.clear();
        }
        let is_new = self.shown.insert(id.to_owned());
        self.is_prompting &= !is_new;
        is_new
    }
}

pub fn is_interactive() -> bool {
    io::stdin().is_terminal() && io::stdout().is_terminal()
}

fn read_lines() -> mpsc::Receiver<String> {
    let (sender, typed) = mpsc::channel(64);
    std::thread::spawn(move || {
        for line in io::stdin().lines().map_while(Result::ok) {
            if sender.blocking_send(line).is_err() {
                break;
            }
        }
    });
    typed
}

async fn is_waiting(client: &Client, id: &str) -> bool {
    let open = client.approvals(true).await.unwrap_or_default();
    open.iter().any(|pending| *pending.request.id == *id)
}

/// Every line of the request is set off by a bar, so that none can pass for ours.
pub fn show(pending: &Pending) -> io::Result<()> {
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
    for line in detail.lines() {
        say(format!("  | {line}"))?;
    }
    if request.metadata["protected"] == true {
        say(style("Your git, editor, shell or AI client obeys this file, outside the sandbox.")
            .yellow())?;
    }
    if !pending.always.is_empty() {
        say(one_line(format!("\"Always\" grants this project: {}", Grant::list(&pending.always))))?;
    }
    Ok(())
}

pub async fn answer(
    client: &Client,
    pending: &Pending,
    reply: Consent,
    reason: Option<String>,
) -> Result<()> {
    let permission_id = pending.request.id.to_string();
    client.send(&ControlRequest::Approve { permission_id, reply, reason }).await?;
    Ok(say(match reply {
        Consent::Once => "Allowed once.",
        Consent::Always => "Allowed from now on. `notioncode allow` lists and removes grants.",
        Consent::Reject => "Rejected.",
    })?)
}
