//! How the outside reaches this server now. A tunnel or a shared project changes it while the
//! server runs, so ask here and not in the settings.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use url::Url;

use crate::config::Settings;
use crate::tasks::lock;

#[derive(Debug)]
pub struct Exposure {
    public_url: Mutex<Option<Url>>,
    oauth: AtomicBool,
}

impl Exposure {
    pub fn of(settings: &Settings) -> Self {
        Self { public_url: Mutex::new(settings.public_url.clone()), oauth: settings.oauth.into() }
    }

    /// The address of `/mcp`: that of the settings, or else the tunnel's.
    pub fn public_url(&self) -> Option<Url> {
        lock(&self.public_url).clone()
    }

    pub fn set_public_url(&self, url: Option<Url>) {
        *lock(&self.public_url) = url;
    }

    pub fn set_oauth(&self, is_on: bool) {
        self.oauth.store(is_on, Ordering::Relaxed);
    }

    pub fn has_oauth(&self) -> bool {
        self.oauth.load(Ordering::Relaxed)
    }
}
