//! `notioncode doctor`

mod machine;
mod servers;

use anyhow::{Result, ensure};
use console::style;
use serde::Serialize;
use serde_json::json;

use crate::cli::terminal::{plain, say, say_json};

/// Check the installation, and say how to mend what is wrong. Exits 1 if a check fails
#[derive(clap::Args)]
#[command(after_help = "Example:\n  notioncode doctor --json")]
pub struct Doctor {
    /// Print one JSON object, which holds no secret
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Check {
    name: String,
    status: Status,
    /// What was found. A failure's ends with its remedy.
    detail: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Ok,
    /// The user has not chosen to use it, or it depends on a check that failed.
    Skipped,
    Failed,
}

/// A finding that is no failure.
enum Finding {
    Ok(String),
    Skipped(&'static str),
}

impl Check {
    fn new(name: &str, outcome: Result<Finding>) -> Self {
        let (status, detail) = match outcome {
            Ok(Finding::Ok(detail)) => (Status::Ok, detail),
            Ok(Finding::Skipped(reason)) => (Status::Skipped, reason.to_owned()),
            Err(error) => (Status::Failed, format!("{error:#}")),
        };
        Self { name: name.to_owned(), status, detail }
    }
}

impl Doctor {
    pub async fn run(self) -> Result<()> {
        let checks = self.examine().await;
        let failures = checks.iter().filter(|check| check.status == Status::Failed).count();
        if self.json {
            say_json(&json!({"ok": failures == 0, "checks": checks}))?;
        } else {
            for Check { name, status, detail } in &checks {
                let mark = match status {
                    Status::Ok => style("ok").green(),
                    Status::Skipped => style("-").dim(),
                    Status::Failed => style("FAILED").red().bold(),
                };
                say(format!("{mark:<6}  {name:<12}  {}", plain(detail)))?;
            }
        }
        ensure!(failures == 0, "{failures} of {} checks failed", checks.len());
        Ok(())
    }

    async fn examine(&self) -> Vec<Check> {
        let settings = match crate::cli::settings() {
            Ok(settings) => settings,
            Err(error) => return vec![Check::new("settings", Err(error))],
        };
        let mut checks = machine::examine(&settings);
        checks.extend(servers::examine(&settings).await);
        checks
    }
}
