//! Which paths the AI has changed.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use anyhow::Result;

use super::command::await_stored;
use super::operator::OPERATOR;
use super::project::Workspace;
use super::selection::IN_EFFECT;

pub struct ChangedPath {
    pub path: PathBuf,
    /// Whether only jobs of the `approved_tool` have changed it.
    pub is_approved: bool,
}

pub fn changed_paths(workspace: &Workspace, approved_tool: &str) -> Result<Vec<ChangedPath>> {
    await_stored(&workspace.store, workspace.project)?;
    let query = format!(
        "SELECT path, min(EXISTS (SELECT 1 FROM jobs WHERE jobs.job = changes.job AND tool = ?))
         FROM steps JOIN changes ON change = id
         WHERE project = ? AND env != ? AND {IN_EFFECT} AND before IS NOT after
         GROUP BY path ORDER BY path"
    );
    let read = |row: &rusqlite::Row| {
        Ok(ChangedPath { path: OsString::from_vec(row.get(0)?).into(), is_approved: row.get(1)? })
    };
    let values = (approved_tool, workspace.project, OPERATOR);
    workspace.store.with(|database| database.prepare(&query)?.query_map(values, read)?.collect())
}
