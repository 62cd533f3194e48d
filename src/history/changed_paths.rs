//! Which paths the AI has changed.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use anyhow::Result;

use super::command::await_stored;
use super::operator::OPERATOR;
use super::project::Workspace;
use super::selection::IN_EFFECT;

/// Git's settings do not count if only jobs of `approved_tool` changed them, as `git push -u` does.
pub fn changed_paths(workspace: &Workspace, approved_tool: &str) -> Result<Vec<PathBuf>> {
    await_stored(&workspace.store, workspace.project)?;
    let query = format!(
        "SELECT DISTINCT path FROM steps JOIN changes ON change = id
         WHERE project = ? AND env != ? AND {IN_EFFECT} AND before IS NOT after
         AND NOT (CAST(path AS TEXT) GLOB '*/.git/config'
             AND EXISTS (SELECT 1 FROM jobs WHERE jobs.job = changes.job AND tool = ?))
         ORDER BY path"
    );
    let read = |row: &rusqlite::Row| Ok(PathBuf::from(OsString::from_vec(row.get(0)?)));
    let values = (workspace.project, OPERATOR, approved_tool);
    workspace.store.with(|database| database.prepare(&query)?.query_map(values, read)?.collect())
}
