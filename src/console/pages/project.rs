//! A project that this server serves. The console reaches no other's history.

use std::path::Path;

use anyhow::{Context, Result};
use maud::Html;

use super::diff;
use crate::console::location::{ConsoleLocation, ProjectPage, project_key};
use crate::engine::Scene;
use crate::history::{FileDiff, History};
use crate::redaction::redact;
use crate::thread::Services;

pub struct ServedProject<'a> {
    pub key: String,
    pub history: History,
    services: &'a Services,
}

impl<'a> ServedProject<'a> {
    pub fn open(services: &'a Services, root: &Path) -> Result<Self> {
        let history = History::within(&services.store, &services.instance, root)?;
        Ok(Self { key: project_key(root), history, services })
    }

    pub fn find(services: &'a Services, scene: &Scene, key: &str) -> Result<Self> {
        let root = scene.roots.iter().find(|root| project_key(root) == key);
        let advice = "This project is no longer served. `notioncode log` still has its history.";
        Self::open(services, root.context(advice)?)
    }

    pub(super) fn root(&self) -> &Path {
        self.history.root()
    }

    pub(super) fn link(&self, page: ProjectPage, id: &str) -> String {
        ConsoleLocation::Within(page, &self.key, id).to_string()
    }

    /// With secrets masked.
    pub(super) fn diff(&self, mut files: Vec<FileDiff>, remarks: &[String]) -> Result<Html> {
        redact(&self.services.settings, self.root(), &mut files)?;
        Ok(diff::of_files(self.root(), &files, remarks))
    }
}
