//! `notioncode login` and `logout`

mod address;
mod logout;

use std::io::{self, IsTerminal, Read};

use anyhow::{Context, Result, anyhow, bail};

pub use self::logout::Logout;
use super::terminal::{ask, one_line, say};
use crate::chat::PluginOptions;
use crate::chat::plugin::{self, PluginState};
use crate::config;
use crate::notion::{self, Account, Credential, NotionWorkspace};

const MAX_INPUT_BYTES: u64 = 128 << 10;
const PROMPT: &str = "\
Paste one of these. It will not be shown.
  - A personal access token (ntn_...) from https://www.notion.so/developers/tokens, for Notion's \
    official API
  - The token_v2 cookie of a browser that is signed in to Notion (developer tools, \
    Application, Cookies), for its private API
Token: ";
const WARNING: &str =
    "This uses Notion's private API, which is unofficial. Using it may breach Notion's terms.";

/// Set up chat: check and store a Notion token, which is read without echo or from stdin, then
/// settle the public URL and offer the OpenCode plugin
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  notioncode login\n  notioncode login --workspace Acme \
        --public-url https://code.example.com --plugin")]
pub struct Login {
    /// The workspace's name or id [default: ask, or the likeliest to have Notion AI]
    #[arg(long, value_name = "NAME")]
    workspace: Option<String>,
    /// Where your own tunnel or proxy leads to this machine [default: ask, or use a tunnel program]
    #[arg(long, value_name = "URL")]
    public_url: Option<String>,
    /// Install the OpenCode plugin without asking
    #[arg(long)]
    plugin: bool,
    /// Do not offer the OpenCode plugin
    #[arg(long, conflicts_with = "plugin")]
    no_plugin: bool,
}

impl Login {
    pub async fn run(self) -> Result<()> {
        let given_url = self.public_url.as_deref().map(|url| config::public_url(url.trim()));
        let given_url = given_url.transpose().map_err(|error| anyhow!("--public-url {error}"))?;
        let credential = self.store_token().await?;
        let is_by_hand = matches!(credential, Credential::AccessToken(_));
        let has_address = address::settle(given_url, is_by_hand).await?;
        let has_plugin = self.offer_plugin()?;
        if !has_plugin {
            say("To chat from OpenCode, run `notioncode plugin install`.")?;
        } else if has_address {
            say("Next: run `opencode` in a project. `notioncode doctor --notion` tests it all.")?;
        }
        Ok(())
    }

    /// Gives whether it is installed.
    fn offer_plugin(&self) -> Result<bool> {
        let state = plugin::state(&plugin::folder()?, &std::env::current_exe()?)?;
        if state == PluginState::Current {
            return Ok(true);
        }
        let question = "Install the plugin that adds Notion AI to OpenCode? [Y/n] ";
        let is_yes = |typed: String| matches!(&*typed.to_lowercase(), "" | "y" | "yes");
        let is_wanted = self.plugin || (!self.no_plugin && ask(question)?.is_some_and(is_yes));
        if is_wanted {
            super::plugin::install()?;
        }
        Ok(is_wanted)
    }

    async fn store_token(&self) -> Result<Credential> {
        let settings = PluginOptions::load()?.settings.notion;
        let credential = Credential::parse(&read_token()?)?;
        let login = notion::check_login(&settings, &credential).await?;
        let workspace =
            pick(&login.workspaces, self.workspace.as_deref().or(settings.space_id.as_deref()))?;
        let account =
            Account { credential, space_id: workspace.map(|workspace| workspace.id.clone()) };
        account.save(&settings.account_file)?;

        let place =
            workspace.map(|workspace| format!(" in {}", workspace.name)).unwrap_or_default();
        let file = settings.account_file.display();
        say(one_line(format!("Logged in as {}{place}. The token is in {file}.", login.user_name)))?;
        if let Some(workspace) = workspace {
            say(WARNING)?;
            if settings.space_id.is_some_and(|wanted| !workspace.is_named(&wanted)) {
                say(
                    "NOTION_SPACE_ID names another workspace, and wins. Unset it to use this one.",
                )?;
            }
        }
        if settings.token.is_some() {
            say("NOTION_TOKEN_V2 is set, and wins. Unset it to use this login.")?;
        }
        Ok(account.credential)
    }
}

fn read_token() -> Result<String> {
    if io::stdin().is_terminal() {
        return rpassword::prompt_password(PROMPT).context("cannot read the token");
    }
    let mut bytes = Vec::new();
    io::stdin().take(MAX_INPUT_BYTES).read_to_end(&mut bytes)?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

/// An access token has no workspaces to pick from.
fn pick<'a>(
    workspaces: &'a [NotionWorkspace],
    wanted: Option<&str>,
) -> Result<Option<&'a NotionWorkspace>> {
    let named = |typed: &str| workspaces.iter().find(|workspace| workspace.is_named(typed));
    if let Some(wanted) = wanted.filter(|_| !workspaces.is_empty()) {
        let names: Vec<_> = workspaces.iter().map(|workspace| workspace.name.as_str()).collect();
        let advice = || {
            format!(
                "this account has no workspace `{wanted}`; use --workspace with one of: {}",
                names.join(", ")
            )
        };
        return named(wanted).map(Some).with_context(advice);
    }
    if workspaces.len() < 2 || !io::stdin().is_terminal() {
        return Ok(workspaces.first());
    }
    for (index, NotionWorkspace { name, plan, ai_disabled, .. }) in workspaces.iter().enumerate() {
        say(one_line(format!(
            "  {}. {name} ({plan}{})",
            index + 1,
            if *ai_disabled { ", AI is off" } else { "" }
        )))?;
    }
    loop {
        let Some(typed) = ask("Workspace [1]: ")? else {
            bail!("no workspace was picked, so nothing was stored");
        };
        let number = if typed.is_empty() { Some(1) } else { typed.parse::<usize>().ok() };
        let numbered = number.and_then(|number| workspaces.get(number.checked_sub(1)?));
        if let Some(picked) = numbered.or(named(&typed)) {
            return Ok(Some(picked));
        }
    }
}
