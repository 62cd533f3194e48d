//! What the user is told at the start of a turn about their own set-up.

use std::fmt::Display;

use anyhow::Result;

use super::journal::Journal;
use super::{Chat, TurnRequest};
use crate::engine::Engine;
use crate::scope::{Id, Scope};
use crate::tools::clip;

const COMMAND_BYTES: usize = 120;

/// `is_first` says whether the turn is its session's first.
pub async fn about_setup(
    chat: &Chat,
    request: &TurnRequest,
    scope: &Scope,
    is_first: bool,
) -> Result<Vec<String>> {
    let setup = &request.host;
    if setup.is_subagent {
        return Ok(Vec::new());
    }
    let mut notices = vec![
        unguarded(&chat.journal, &scope.env_id, &setup.guards).await?,
        unapplied(&chat.journal, &scope.env_id, &request.agent, &setup.unapplied()).await?,
    ];
    if is_first {
        notices.push(other_processes(&chat.engine, scope).await);
    }
    Ok(notices.into_iter().flatten().collect())
}

/// Names each plugin once for a project.
async fn unguarded(journal: &Journal, env_id: &Id, guards: &[String]) -> Result<Option<String>> {
    let untold = untold(journal, &format!("guard {env_id}"), guards).await?;
    Ok((!untold.is_empty()).then(|| {
        format!(
            "Another plugin may guard tool calls: {}. It cannot guard Notion AI's file tools and \
             commands, which run outside OpenCode. Your `permission` rules do bind them.",
            untold.join(", ")
        )
    }))
}

/// Names each setting once for a project and agent.
async fn unapplied(
    journal: &Journal,
    env_id: &Id,
    agent: &str,
    settings: &[&str],
) -> Result<Option<String>> {
    let untold = untold(journal, &format!("unapplied {env_id} {agent}"), settings).await?;
    Ok((!untold.is_empty()).then(|| {
        format!(
            "Notion AI runs its own loop, so it is not bound by the `{agent}` agent's {}. It ends \
             a turn after 100 steps, and Esc twice stops it sooner.",
            untold.join(" or ")
        )
    }))
}

/// Those of `names` that are new to this topic, quoted. They are not new again.
async fn untold(journal: &Journal, topic: &str, names: &[impl Display]) -> Result<Vec<String>> {
    let mut untold = Vec::new();
    for name in names {
        let fact = format!("{topic} {name}");
        if journal.fact(fact.clone()).await?.is_none() {
            journal.learn(fact, String::new()).await?;
            untold.push(format!("`{name}`"));
        }
    }
    Ok(untold)
}

/// The processes of the project's other sessions, which this one can neither see nor stop.
async fn other_processes(engine: &Engine, scope: &Scope) -> Option<String> {
    let projects = engine.report(false).await.projects;
    let project = projects.into_iter().find(|project| project.env_id == scope.env_id)?;
    let others = project.threads.into_iter().filter(|thread| thread.thread_id != scope.thread_id);
    let running = others.flat_map(|thread| thread.processes).filter(|process| process.running);
    let lines: Vec<_> = running
        .map(|process| {
            let words: Vec<_> = process.command.split_whitespace().collect();
            let command = clip(&words.join(" ").replace('`', "'"), COMMAND_BYTES);
            format!("- `{command}`: `notioncode stop --process {}` ends it", process.process_id)
        })
        .collect();
    (!lines.is_empty())
        .then(|| format!("Still running from another session:\n{}", lines.join("\n")))
}
