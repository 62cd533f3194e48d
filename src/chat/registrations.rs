//! The public URLs that this machine has given to Notion, so that each can be taken back.

use anyhow::Result;
use url::Url;

use super::journal::Journal;
use super::{Backend, LoggedIn, McpConnection, McpServer, Removal};
use crate::store::Store;

/// A fact's name is this, the login's id, a space and the URL. Its value is the fingerprint.
const PREFIX: &str = "connection ";

#[derive(Clone)]
pub struct Registrations(Journal);

impl Registrations {
    pub fn new(store: Store) -> Self {
        Self(Journal(store))
    }

    /// Makes the server callable, and remembers that.
    pub async fn ensure(&self, login: &LoggedIn, server: &McpServer) -> Result<McpConnection> {
        let name = fact_name(login, &server.public_url);
        let known = self.0.fact(name.clone()).await?;
        // First, since a connection that fails half way may be there all the same.
        self.0.learn(name.clone(), known.clone().unwrap_or_default()).await?;
        let connection = login.backend.ensure_connection(server, known.as_deref()).await?;
        if let McpConnection::Ready { fingerprint, .. } = &connection {
            self.0.learn(name, fingerprint.clone()).await?;
        }
        Ok(connection)
    }

    pub(super) async fn has(&self, login: &LoggedIn, url: &Url) -> Result<bool> {
        Ok(self.0.fact(fact_name(login, url)).await?.is_some())
    }

    /// As [`Self::retire`], with `configured` too: the last release's `doctor` made a connection
    /// for it, and left no record.
    pub async fn retire_all(
        &self,
        backend: &dyn Backend,
        configured: Option<&Url>,
    ) -> Result<Vec<String>> {
        if let Some(url) = configured {
            self.0.learn(format!("{PREFIX}any {url}"), String::new()).await?;
        }
        self.retire(backend, None).await
    }

    /// Removes the connection of every URL but `kept`, and gives what the user is to be told. One
    /// that cannot be removed now is remembered for the next time.
    pub async fn retire(&self, backend: &dyn Backend, kept: Option<&Url>) -> Result<Vec<String>> {
        let mut reports = Vec::new();
        for name in self.0.fact_names(PREFIX).await? {
            let url = name.rsplit(' ').next().and_then(|url| Url::parse(url).ok());
            let Some(url) = url.filter(|url| Some(url) != kept) else { continue };
            let removal = backend.remove_connection(&url).await;
            if removal.is_ok() {
                self.0.forget(name).await?;
            }
            let report = match removal {
                Ok(Removal::Absent) => continue,
                Ok(Removal::Removed) => format!("Removed Notion's connection to {url}."),
                Ok(Removal::ByHand { name }) => format!(
                    "Notion still has the connection `{name}` to {url}, and its API cannot remove \
                     one. Remove it in Notion AI's settings."
                ),
                Err(failure) => format!(
                    "Notion may still have a connection to {url}: remove it in Notion AI's \
                     settings. {failure}"
                ),
            };
            if !reports.contains(&report) {
                reports.push(report);
            }
        }
        Ok(reports)
    }
}

fn fact_name(login: &LoggedIn, url: &Url) -> String {
    format!("{PREFIX}{} {url}", login.id)
}
