//! A command that has ended, and whose changes wait to be stored.

use anyhow::Result;

use super::changed::Changed;
use super::storing::await_stored;
use crate::store::Store;

/// Dropping it loses nothing: whoever next needs the project's history stores the changes.
pub struct Finished {
    store: Store,
    project: i64,
    changed: Changed,
    has_news: Result<bool>,
}

impl Finished {
    pub(super) fn new(
        store: Store,
        project: i64,
        changed: Changed,
        has_news: Result<bool>,
    ) -> Self {
        Self { store, project, changed, has_news }
    }

    pub fn changed(&self) -> &Changed {
        &self.changed
    }

    /// Whether there is anything to store.
    pub fn has_news(&self) -> bool {
        !matches!(self.has_news, Ok(false))
    }

    pub fn store(self) -> Result<()> {
        if self.has_news() {
            await_stored(&self.store, self.project)?;
        }
        self.has_news.map(drop)
    }
}
