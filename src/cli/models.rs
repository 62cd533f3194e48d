//! `notioncode models`

use std::io::{self, Write};

use anyhow::Result;
use serde_json::json;

use super::terminal::{one_line, plain, say, say_json};
use crate::chat::{DEFAULT_MODEL_KEY, PluginOptions};
use crate::notion;

/// List the models of your Notion account, with their reasoning efforts
#[derive(clap::Args)]
#[command(after_help = "Example:\n  notioncode models --all")]
pub struct Models {
    /// Also list the known models that Notion does not offer this account
    #[arg(long)]
    all: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Models {
    pub async fn run(self) -> Result<()> {
        let PluginOptions { settings, preferences, .. } = PluginOptions::load()?;
        let found = notion::backend(&settings.notion)?
            .models(self.all || preferences.include_unlisted)
            .await;
        if let Some(failure) = &found.fallback {
            writeln!(
                io::stderr(),
                "notioncode: this is the shipped list, not your account's. {}",
                plain(&failure.to_string())
            )?;
        }
        if self.json {
            let live = found.fallback.is_none();
            return Ok(say_json(
                &json!({"default": found.default_name, "live": live, "models": found.models}),
            )?);
        }
        let width = found.models.iter().map(|model| model.key.len()).max().unwrap_or_default();
        say(one_line(format!("{DEFAULT_MODEL_KEY:width$}  The default: {}", found.default_name)))?;
        for model in &found.models {
            let efforts = if model.efforts.is_empty() {
                String::new()
            } else {
                format!(" ({})", model.efforts.join(", "))
            };
            let unlisted = if model.listed { "" } else { ", not offered to this account" };
            say(one_line(format!("{:width$}  {}{efforts}{unlisted}", model.key, model.name)))?;
        }
        Ok(())
    }
}
