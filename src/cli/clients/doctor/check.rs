//! One line of the report.

use anyhow::Result;
use serde::Serialize;

#[derive(Serialize)]
pub struct Check {
    pub name: String,
    pub status: Health,
    /// What was found. A failure's ends with its remedy.
    pub detail: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    Ok,
    /// The user has not chosen to use it, or it depends on a check that failed.
    Skipped,
    Failed,
}

/// A finding that is no failure.
pub enum Finding {
    Ok(String),
    Skipped(&'static str),
}

impl Check {
    pub fn new(name: &str, outcome: Result<Finding>) -> Self {
        let (status, detail) = match outcome {
            Ok(Finding::Ok(detail)) => (Health::Ok, detail),
            Ok(Finding::Skipped(reason)) => (Health::Skipped, reason.to_owned()),
            Err(error) => (Health::Failed, format!("{error:#}")),
        };
        Self { name: name.to_owned(), status, detail }
    }
}
