//! Finds the kept versions of secret files, whose values may live on in copies.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use anyhow::Result;

use super::objects::VersionStore;
use super::project::Workspace;
use super::step::Version;
use crate::secrets::{MOST_READ_BYTES, secrecy};

/// A long record must not slow the opening of its project.
const MOST_SEARCHED_STEPS: u32 = 20_000;
const MOST_VERSIONS: usize = 64;

/// The newest that jobs have overwritten, moved or removed, each with its path. Blocks.
pub fn old_secrets(workspace: &Workspace) -> Result<Vec<(PathBuf, String)>> {
    let query = "SELECT path, before FROM changes JOIN steps ON change = id
                 WHERE project = ? AND changes.size > 0 AND before NOT NULL AND NOT bulk
                 ORDER BY id DESC LIMIT ?";
    let read = |row: &rusqlite::Row| Ok((OsString::from_vec(row.get(0)?).into(), row.get(1)?));
    let values = (workspace.project, MOST_SEARCHED_STEPS);
    let mut steps: Vec<(PathBuf, Version)> = workspace
        .store
        .with(|database| database.prepare(query)?.query_map(values, read)?.collect())?;
    steps.retain(|(path, version)| version.is_file() && secrecy(path).is_some());
    if steps.is_empty() {
        return Ok(Vec::new());
    }
    let versions = VersionStore::hold(&workspace.store)?;
    let text = |(path, Version { id, .. })| {
        versions.size(&id).ok().filter(|size| *size <= MOST_READ_BYTES)?;
        Some((path, encoding_rs::UTF_8.decode(&versions.read(&id).ok()?).0.into_owned()))
    };
    Ok(steps.into_iter().filter_map(text).take(MOST_VERSIONS).collect())
}
