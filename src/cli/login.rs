//! `notioncode login`

use std::io::{self, IsTerminal, Read};

use anyhow::{Context, Result, bail};

use super::terminal::{one_line, prompt, say};
use crate::chat::PluginOptions;
use crate::notion::{self, Account, Credential, NotionWorkspace};

const MAX_INPUT_BYTES: u64 = 128 << 10;
const PROMPT: &str = "\
Paste one of these. It will not be shown.
  - The token_v2 cookie of a browser that is signed in to Notion (developer tools, \
    Application, Cookies)
  - A personal access token (ntn_...), for Notion's official Agents API
Token: ";
const WARNING: &str =
    "This uses Notion's private API, which is unofficial. Using it may breach Notion's terms.";

/// Check a Notion token and store it. It is read without echo, or from stdin
#[derive(clap::Args)]
#[command(after_help = "Example:\n  notioncode login --workspace Acme")]
pub struct Login {
    /// The workspace's name or id [default: ask, or the likeliest to have Notion AI]
    #[arg(long, value_name = "NAME")]
    workspace: Option<String>,
}

impl Login {
    pub async fn run(self) -> Result<()> {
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
        Ok(say(
            "Next: `notioncode plugin install`, and `notioncode doctor --notion` once you have a \
             public URL.",
        )?)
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
        prompt("Workspace [1]: ")?;
        let mut typed = String::new();
        if io::stdin().read_line(&mut typed)? == 0 {
            bail!("no workspace was picked, so nothing was stored");
        }
        let number =
            if typed.trim().is_empty() { Some(1) } else { typed.trim().parse::<usize>().ok() };
        let numbered = number.and_then(|number| workspaces.get(number.checked_sub(1)?));
        if let Some(picked) = numbered.or(named(&typed)) {
            return Ok(Some(picked));
        }
    }
}
