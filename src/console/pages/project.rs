//! A project that this server serves. The console reaches no other's history.

use std::path::Path;

use anyhow::{Context, Result};
use maud::Html;

use super::diff;
use super::pieces::{count, tool_name};
use crate::console::location::{ConsoleLocation, ProjectPage, project_key};
use crate::engine::Scene;
use crate::history::{Entry, FileDiff, History, OPERATOR};
use crate::legible::plain;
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

    /// What a job ran, with the project's files named from its root, or what an undo took back.
    pub(super) fn summary(&self, entry: &Entry) -> String {
        let inside = format!("{}/", self.root().display());
        let own = || plain(entry.summary.strip_prefix(&inside).unwrap_or(&entry.summary));
        self.taken_back(entry).unwrap_or_else(own)
    }

    /// The record of an undo has the ids of its jobs, the newest first, and may end "and 5 more".
    fn taken_back(&self, entry: &Entry) -> Option<String> {
        if entry.tool != "undo" || entry.job.thread_id != OPERATOR {
            return None;
        }
        let (ids, more) = entry.summary.split_once(" and ").unwrap_or((&entry.summary, ""));
        let mut ids = ids.split(' ');
        let newest = self.history.job_record(ids.next()?).ok()??.entry;
        let words = format!("{} {}", tool_name(&newest.tool), self.summary(&newest));
        Some(match ids.count() + more.trim_end_matches(" more").parse().unwrap_or(0) {
            0 => words,
            others => format!("{words}, and {}", count(others, "earlier job")),
        })
    }

    /// With secrets masked.
    pub(super) fn diff(&self, mut files: Vec<FileDiff>, remarks: &[String]) -> Result<Html> {
        redact(&self.services.settings, self.root(), &mut files)?;
        Ok(diff::of_files(self.root(), &files, remarks))
    }
}
