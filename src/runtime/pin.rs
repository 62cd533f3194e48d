//! What `runtime-lock.toml` pins.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

pub const SOURCE: &str = include_str!("../../runtime-lock.toml");

pub static LOCK: LazyLock<Lockfile> =
    LazyLock::new(|| toml::from_str(SOURCE).expect("runtime-lock.toml is valid"));

#[derive(Debug, Serialize, Deserialize)]
pub struct Pin {
    pub version: String,
    pub commit: String,
    pub bun: String,
}

#[derive(Deserialize)]
pub struct Lockfile {
    #[serde(flatten)]
    pin: Pin,
    pub ripgrep: String,
    /// By npm package.
    pub integrity: BTreeMap<String, String>,
}

pub fn pin() -> &'static Pin {
    &LOCK.pin
}
