//! Picks the back end that a credential is for.

use std::sync::Arc;

use super::{Account, Credential, Profile, agents, web};
use crate::chat::{Backend, Failure};
use crate::config::NotionSettings;

/// The back end that the stored credential selects. Makes no request.
pub fn backend(settings: &NotionSettings) -> Result<Arc<dyn Backend>, Failure> {
    backend_of(settings, Account::load(settings)?)
}

pub fn backend_of(
    settings: &NotionSettings,
    account: Account,
) -> Result<Arc<dyn Backend>, Failure> {
    Ok(match account.credential {
        Credential::Cookie(cookie) => {
            Arc::new(web::WebBackend::new(settings, cookie, account.space_id)?)
        }
        Credential::AccessToken(token) => Arc::new(agents::AgentsBackend::new(settings, token)?),
    })
}

/// Asks Notion whether it accepts a credential.
pub async fn check_login(
    settings: &NotionSettings,
    credential: &Credential,
) -> Result<Profile, Failure> {
    match credential {
        Credential::Cookie(cookie) => {
            web::WebBackend::new(settings, cookie.clone(), None)?.login().await
        }
        Credential::AccessToken(token) => {
            agents::AgentsBackend::new(settings, token.clone())?.login().await
        }
    }
}
