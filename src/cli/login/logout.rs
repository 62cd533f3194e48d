//! `notioncode logout`

use anyhow::Result;

use crate::auth::Bearer;
use crate::chat::{Failure, PluginOptions, Registrations};
use crate::cli::terminal::{one_line, say};
use crate::notion::{self, Account, Credential};
use crate::store::Store;

const REVOKED: &str = "Any MCP token that Notion was given no longer works.";

/// Forget the Notion login, revoke the MCP token that Notion was given, and remove the
/// connections that this machine made in Notion
#[derive(clap::Args)]
#[command(after_help = "Example:\n  notioncode logout")]
pub struct Logout {}

impl Logout {
    pub async fn run(self) -> Result<()> {
        let settings = PluginOptions::load()?.settings;
        Bearer::revoke_bound(&settings.paths.state)?;
        let account = Account::load(&settings.notion);
        if let Err(Failure::NotLoggedIn) = account {
            return Ok(say(format!("You were not logged in. {REVOKED}"))?);
        }
        // The token is forgotten even if Notion cannot be asked.
        let retire = async {
            let backend = notion::backend(&settings.notion)?;
            let registrations = Registrations::new(Store::open(&settings.paths.state)?);
            registrations.retire_all(&*backend, settings.public_url.as_ref()).await
        };
        let reports = retire.await.unwrap_or_else(|error| {
            vec![format!("Remove our connection in Notion AI's settings yourself: {error:#}")]
        });
        let file = &settings.notion.account_file;
        if file.exists() {
            // A link would leave the token in the file that it leads to.
            fs_err::remove_file(fs_err::canonicalize(file)?)?;
            say(one_line(format!("Logged out: {} is deleted.", file.display())))?;
        }
        say(REVOKED)?;
        for report in reports {
            say(one_line(report))?;
        }
        if settings.notion.token.is_some() {
            say("NOTION_TOKEN_V2 is set, and logs you in. Unset it.")?;
        }
        if let Ok(Account { credential: Credential::AccessToken(_), .. }) = account {
            say("To revoke the token itself, go to https://www.notion.so/developers/tokens.")?;
        }
        Ok(())
    }
}
