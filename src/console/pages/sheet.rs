//! A page as a list of parts. A browser is sent only those that it does not show yet, so a long
//! diff is made once, and what a person is typing is left alone.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use anyhow::Result;
use maud::Html;
use serde::Serialize;

use super::pieces::failure;
use crate::engine::Scene;
use crate::thread::Services;

pub struct Sheet<'a> {
    pub services: &'a Services,
    pub scene: &'a Scene,
    /// The stamps of the parts that the browser shows.
    shown: &'a [String],
    parts: Vec<Part>,
}

/// One element.
#[derive(Serialize)]
pub struct Part {
    pub stamp: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    html: Option<String>,
}

impl<'a> Sheet<'a> {
    pub fn new(services: &'a Services, scene: &'a Scene, shown: &'a [String]) -> Self {
        Self { services, scene, shown, parts: Vec::new() }
    }

    pub fn add(&mut self, markup: Html) {
        let html = markup.into_string();
        let stamp = stamp(&html);
        let html = (!self.shown.contains(&stamp)).then_some(html);
        self.parts.push(Part { stamp, html });
    }

    /// For a part that stays the same for as long as its `basis` does.
    pub fn add_costly(&mut self, basis: impl Hash, make: impl FnOnce() -> Result<Html>) {
        let stamp = stamp(basis);
        let is_new = !self.shown.contains(&stamp);
        let html = is_new.then(|| make().unwrap_or_else(|error| failure(&error)).into_string());
        self.parts.push(Part { stamp, html });
    }

    pub fn into_parts(self) -> Vec<Part> {
        self.parts
    }
}

fn stamp(basis: impl Hash) -> String {
    format!("{:x}", BuildHasherDefault::<DefaultHasher>::default().hash_one(basis))
}
