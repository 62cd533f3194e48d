//! Which paths the AI has changed.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use anyhow::Result;

use super::command::await_stored;
use super::operator::OPERATOR;
use super::project::Workspace;
use super::selection::IN_EFFECT;

pub fn changed_paths(workspace: &Workspace) -> Result<Vec<PathBuf>> {
    await_stored(&workspace.store, workspace.project)?;
    let query = format!(
        "SELECT DISTINCT path FROM steps JOIN changes ON change = id
         WHERE project = ? AND env != ? AND {IN_EFFECT} AND before IS NOT after ORDER BY path"
    );
    let read = |row: &rusqlite::Row| Ok(PathBuf::from(OsString::from_vec(row.get(0)?)));
    let values = (workspace.project, OPERATOR);
    workspace.store.with(|database| database.prepare(&query)?.query_map(values, read)?.collect())
}
