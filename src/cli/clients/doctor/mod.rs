//! `notioncode doctor`

mod chat;
mod check;
mod machine;
mod servers;
mod trial;
mod trial_server;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use console::style;
use serde_json::json;

use self::check::{Check, Finding, Health};
use crate::chat::PluginOptions;
use crate::cli::terminal::{plain, say, say_json};

/// Check the installation, and say how to mend what is wrong. Exits 1 if a check fails
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  notioncode doctor ~/code/app\n  notioncode doctor --json\n  \
                        notioncode doctor --notion")]
pub struct Doctor {
    /// Also try a read, a write and an undo in this project, in a scratch folder that is removed
    /// afterwards
    #[arg(value_name = "DIR")]
    project: Option<PathBuf>,
    /// Print one JSON object, which holds no secret
    #[arg(long)]
    json: bool,
    /// Also try Notion's models, its connection and one short chat turn. Starts the daemon, and
    /// spends AI allowance
    #[arg(long)]
    notion: bool,
}

impl Doctor {
    pub async fn run(self) -> Result<()> {
        let checks = self.examine().await;
        let failures = checks.iter().filter(|check| check.status == Health::Failed).count();
        if self.json {
            say_json(&json!({"ok": failures == 0, "checks": checks}))?;
        } else {
            let width = checks.iter().map(|check| check.name.len()).max().unwrap_or_default();
            for Check { name, status, detail } in &checks {
                let mark = match status {
                    Health::Ok => style("ok").green(),
                    Health::Skipped => style("-").dim(),
                    Health::Failed => style("FAILED").red().bold(),
                };
                say(format!("{mark:<6}  {name:<width$}  {}", plain(detail)))?;
            }
        }
        ensure!(failures == 0, "{failures} of {} checks failed", checks.len());
        Ok(())
    }

    async fn examine(&self) -> Vec<Check> {
        // The plugin's options count as settings, since it starts the daemon with them.
        let settings = match PluginOptions::load() {
            Ok(options) => options.settings,
            Err(error) => return vec![Check::new("settings", Err(error))],
        };
        if let Err(error) = settings.check_projects() {
            return vec![Check::new("settings", Err(error))];
        }
        let mut checks = machine::examine(&settings);
        if let Some(project) = &self.project {
            checks.push(Check::new("project", trial::run(&settings, project).await));
        }
        let plugin = Check::new("plugin", chat::plugin());
        let needs_daemon = self.notion || plugin.status != Health::Skipped;
        checks.push(plugin);
        let started = if self.notion { Some(chat::start_daemon(&settings).await) } else { None };
        let servers = servers::examine(&settings, needs_daemon).await;
        // The live check gives Notion our token, to send to the public URL. That must not be a
        // stranger's.
        let is_safe = servers.iter().all(|check| check.status != Health::Failed);
        checks.extend(servers);
        match started.filter(|_| is_safe) {
            Some(Ok(server)) => checks.extend(chat::live(&settings, &server).await),
            Some(Err(failed)) => checks.push(failed),
            None => {
                let login = Check::new("notion-login", chat::login(&settings).await);
                let is_logged_in = login.status == Health::Ok;
                checks.push(login);
                if is_logged_in {
                    checks.extend(chat::manual_connection(&settings).await);
                }
            }
        }
        checks
    }
}
