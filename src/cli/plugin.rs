//! `notioncode plugin`

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use secrecy::ExposeSecret;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::own_path::own_path;
use super::terminal::{one_line, say, say_json};
use crate::auth::Bearer;
use crate::chat::{Failure, PluginOptions, picker, plugin};
use crate::config::{Approver, Settings};
use crate::notion::Account;
use crate::sandbox::user_variables;
use crate::scope::Id;
use crate::thread::{Terms, runtime_location};
use crate::tunnel::TunnelRequest;
use crate::{control, notion, runtime};

/// Add Notion AI to OpenCode, or take it out
#[derive(clap::Args)]
#[command(after_help = "Example:\n  notioncode plugin install")]
pub struct Plugin {
    #[command(subcommand)]
    action: PluginAction,
}

#[derive(clap::Subcommand)]
enum PluginAction {
    /// Install or upgrade the plugin in your OpenCode configuration
    #[command(after_help = "Example:\n  notioncode plugin install")]
    Install,
    /// Remove the plugin and its options
    #[command(after_help = "Example:\n  notioncode plugin uninstall")]
    Uninstall,
    /// Run by the plugin: claim a project on the daemon, and print how to reach it
    #[command(hide = true)]
    Start {
        owner_id: String,
        dir: PathBuf,
        /// If the runtime must first be installed, print the models on a line before that
        #[arg(long)]
        early_models: bool,
    },
}

impl Plugin {
    pub async fn run(self) -> Result<()> {
        match self.action {
            PluginAction::Install => install().and_then(|()| say_what_is_left()),
            PluginAction::Uninstall => uninstall(),
            PluginAction::Start { owner_id, dir, early_models } => {
                start(to_id(owner_id)?, &dir, early_models).await
            }
        }
    }
}

pub fn install() -> Result<()> {
    let listing = plugin::install(&plugin::folder()?, &own_path()?)?;
    Ok(say(one_line(format!("The plugin is installed, and listed in {}.", listing.display())))?)
}

fn say_what_is_left() -> Result<()> {
    let settings = PluginOptions::load()?.settings;
    if let Err(failure) = Account::load(&settings.notion) {
        say(one_line(failure))?;
    }
    if let Err(failure) = tunnel_request(&settings, None) {
        say(one_line(failure))?;
    }
    Ok(say("Run `opencode` in a project to chat with Notion AI.")?)
}

fn uninstall() -> Result<()> {
    let removed = plugin::uninstall(&plugin::folder()?)?;
    Ok(say(if removed { "The plugin is removed." } else { "The plugin was not installed." })?)
}

async fn start(owner_id: Id, dir: &Path, early_models: bool) -> Result<()> {
    let PluginOptions { settings, auto_setup, preferences } = PluginOptions::load()?;
    // A plugin from before this flag sends no rules.
    ensure!(
        early_models
            || plugin::state(&plugin::folder()?, &std::env::current_exe()?)?
                != plugin::PluginState::Stale,
        "The plugin is from another version. Run `notioncode plugin install`, and restart OpenCode."
    );
    let root = settings.check_root(dir)?;
    // A daemon started without it would have to be stopped once it is set.
    let tunnel = tunnel_request(&settings, Some(&root))?;
    let is_installed = runtime::verify(&runtime_location(&settings))?.is_some();
    ensure!(
        auto_setup || is_installed,
        "The runtime is not installed, and `autoSetup` is off. Run `notioncode setup`."
    );
    if early_models && !is_installed {
        // OpenCode shows nothing until it has the models.
        let mut models = None;
        if let Ok(backend) = notion::backend(&settings.notion) {
            models = Some(picker(&backend.models(preferences.include_unlisted).await, |_| None));
        }
        say_json(&json!({"installing": true, "models": models}))?;
    }
    let bearer = Bearer::control(&settings.paths.state)?;
    let token = bearer.0.expose_secret();
    // The same at every start, so that a session keeps its thread, and unguessable without the
    // token.
    let digest = Sha256::digest(json!(["env_id", token, root]).to_string());
    let env_id = to_id(format!("env_{}", hex::encode(&digest[..16])))?;
    let terms = Terms {
        env: Some(user_variables()),
        approver: Some(Approver::Operator),
        watched: Some(true),
        settings: Some(settings.for_claim()),
        ..Terms::default()
    };
    let client = control::claim(&settings, &owner_id, &env_id, &root, terms.clone()).await?;
    let mut claim = json!(terms);
    claim["root"] = json!(root);
    Ok(say_json(&json!({
        "control_url": client.address.control_url, "token": token, "claim": claim,
        "common": {
            "owner_id": owner_id, "env_id": env_id, "preferences": preferences, "tunnel": tunnel,
        },
        "renew_milliseconds": settings.limits.lease.as_millis() / 3,
    }))?)
}

/// How the daemon is to get a public URL. `None` if the settings have one.
pub fn tunnel_request(
    settings: &Settings,
    project: Option<&Path>,
) -> Result<Option<TunnelRequest>, Failure> {
    if settings.public_url.is_some() {
        return Ok(None);
    }
    let request = TunnelRequest::new(None, user_variables(), project);
    request.installed().map_err(|_| Failure::NoPublicUrl)?;
    Ok(Some(request))
}

fn to_id(text: String) -> Result<Id> {
    Id::try_from(text).map_err(|error| anyhow!(error))
}
