//! Holds a poll until its page would look different. Unlike an event stream, that passes through
//! every tunnel.
//!
//! A held poll takes the server's pulse. So no call pays to announce itself, and the work of other
//! processes, such as `notioncode undo`, shows as soon as ours does.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use super::door::{Denial, Visitor};
use super::location::ConsoleLocation;
use super::pages::{self, Alert, Part, Sheet};
use crate::config::GrantFile;
use crate::engine::{Engine, Scene};
use crate::fs::Stamp;
use crate::share::Shares;
use crate::tasks::blocking;

const TICK: Duration = Duration::from_millis(40);
/// Well within the minute for which proxies and tunnels let a request wait.
const HOLD: Duration = Duration::from_secs(25);

/// What a browser shows now.
#[derive(Deserialize)]
pub struct Shown {
    location: String,
    stamps: Vec<String>,
    /// The ids of the waiting requests that it knows of.
    waiting: Vec<String>,
    /// Whether to wait for a difference.
    hold: bool,
}

#[derive(Serialize)]
pub struct PageUpdate {
    /// The tab that the page belongs to.
    section: &'static str,
    parts: Vec<Part>,
    waiting: Vec<Alert>,
}

struct Poll {
    engine: Arc<Engine>,
    shares: Arc<Shares>,
    visitor: Visitor,
    shown: Shown,
    deadline: Instant,
    /// Its `data_version` changes with each commit by anyone else.
    database: Connection,
    last_pulse: Option<u64>,
}

pub async fn next_update(
    engine: Arc<Engine>,
    shares: Arc<Shares>,
    visitor: Visitor,
    shown: Shown,
) -> Result<PageUpdate, Denial> {
    let store = engine.services.store.clone();
    let database = blocking(move || store.reader()).await.map_err(anyhow::Error::from)?;
    let deadline = Instant::now() + if shown.hold { HOLD } else { Duration::ZERO };
    let mut poll = Poll { engine, shares, visitor, shown, deadline, database, last_pulse: None };
    loop {
        poll.engine.services.watchers.note_open_console();
        let began = Instant::now();
        let update;
        (update, poll) = blocking(move || (poll.look(), poll)).await;
        if let Some(update) = update? {
            return Ok(update);
        }
        // However slow a page is to make, it takes at most half of a core.
        tokio::time::sleep(TICK.max(began.elapsed())).await;
    }
}

impl Poll {
    /// `None` while there is nothing to tell. Blocks.
    fn look(&mut self) -> Result<Option<PageUpdate>, Denial> {
        let is_due = Instant::now() >= self.deadline || self.engine.stopping.is_cancelled();
        let scene = self.shares.scene();
        let pulse = Some(self.pulse(&scene));
        if std::mem::replace(&mut self.last_pulse, pulse) == pulse && !is_due {
            return Ok(None);
        }
        let services = &self.engine.services;
        let browser = self.visitor.browser(&services.store)?;
        let location = ConsoleLocation::parse(&self.shown.location);
        let mut sheet = Sheet::new(services, &scene, &self.shown.stamps);
        pages::render(&mut sheet, &location, &browser);
        let parts = sheet.into_parts();
        let waiting: Vec<_> = scene.pending.iter().map(|it| Alert::of(&scene, it)).collect();
        let is_same = parts.iter().map(|part| &part.stamp).eq(&self.shown.stamps)
            && waiting.iter().map(|alert| &alert.id).eq(&self.shown.waiting);
        Ok((is_due || !is_same).then(|| PageUpdate { section: location.section(), parts, waiting }))
    }

    /// While it stays the same, so does every page.
    fn pulse(&self, scene: &Scene) -> u64 {
        let mut hasher = DefaultHasher::new();
        let version = |row: &rusqlite::Row| row.get::<_, i64>(0);
        self.database.pragma_query_value(None, "data_version", version).ok().hash(&mut hasher);
        let grants = GrantFile::in_state(&self.engine.services.settings.paths.state);
        grants.path.metadata().ok().as_ref().map(Stamp::of).hash(&mut hasher);
        scene.hash(&mut hasher);
        hasher.finish()
    }
}
