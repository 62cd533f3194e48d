//! The daemon's back ends, which follow the account file.

use std::collections::VecDeque;
use std::sync::Mutex;

use secrecy::ExposeSecret;

use super::{Account, backend_of, connection};
use crate::chat::{Failure, LoggedIn, Logins, Preferences};
use crate::config::NotionSettings;
use crate::tasks::lock;

/// One for each login and default model in use. A back end is kept for its open connection and what
/// it has looked up.
const KEPT: usize = 8;

pub struct AccountLogins {
    settings: NotionSettings,
    /// With the default model of each, oldest first.
    known: Mutex<VecDeque<(LoggedIn, Option<String>)>>,
}

impl AccountLogins {
    pub fn new(settings: NotionSettings) -> Self {
        Self { settings, known: Mutex::default() }
    }
}

impl Logins for AccountLogins {
    fn current(&self, preferences: &Preferences) -> Result<LoggedIn, Failure> {
        // Workers are kept away from the daemon's account file only, so an owner cannot bring
        // another.
        if preferences.login.is_some() && preferences.login != self.settings.own_login {
            return Err(Failure::Settings(
                "The running daemon was started with another NOTION_TOKEN_V2 or account file \
                 than OpenCode has. Give both the same, then run `notioncode stop --force` and \
                 send your message again."
                    .into(),
            ));
        }
        let mut settings = self.settings.clone();
        settings.space_id = preferences.space_id.clone().or(settings.space_id);
        settings.default_model = preferences.default_model.clone().or(settings.default_model);
        let account = Account::load(&settings)?;
        let secret = account.credential.secret().clone();
        let id = hex::encode(connection::digest(&[
            secret.expose_secret(),
            account.space_id.as_deref().unwrap_or(""),
        ]));

        let mut known = lock(&self.known);
        if let Some((login, _)) =
            known.iter().find(|(login, model)| login.id == id && *model == settings.default_model)
        {
            return Ok(login.clone());
        }
        let login = LoggedIn { id, backend: backend_of(&settings, account)?, secret };
        if known.len() == KEPT {
            known.pop_front();
        }
        known.push_back((login.clone(), settings.default_model));
        Ok(login)
    }
}
