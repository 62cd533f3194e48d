//! Recognises versions that existed only while a rebase, a merge or the like was under way.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use anyhow::Result;

use super::contents::Contents;
use super::operator::History;
use super::selection::IN_EFFECT;
use super::step::Version;

/// One of these is in the git directory while git waits between two steps.
const SIGNS: [&str; 5] =
    ["rebase-merge", "rebase-apply", "MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD"];

const MAX_SEARCHED_BYTES: u64 = 8 << 20;

impl History {
    /// The ids of the changes from each one that left git waiting to the one that ended the wait.
    /// The removal of a repository ends none.
    pub(super) fn git_pauses(&self) -> Result<Vec<RangeInclusive<i64>>> {
        let signs = SIGNS.map(|name| format!("CAST(path AS TEXT) GLOB '*.git*/{name}'"));
        let query = format!(
            "SELECT change, path, after NOT NULL FROM steps AS sign
             WHERE change IN (SELECT id FROM changes WHERE project = ? AND {IN_EFFECT})
                 AND ({}) AND NOT EXISTS (
                     SELECT 1 FROM steps WHERE change = sign.change AND after IS NULL
                     AND CAST(path AS TEXT) GLOB '*.git/HEAD')
             ORDER BY change",
            signs.join(" OR ")
        );
        let project = self.workspace.project;
        let rows: Vec<(i64, Vec<u8>, bool)> = self.workspace.store.with(|database| {
            database.prepare(&query)?.query_map([project], |row| row.try_into())?.collect()
        })?;
        let mut starts = HashMap::new();
        let mut pauses = Vec::new();
        for (change, sign, is_there) in rows {
            if is_there {
                starts.insert(sign, change);
            } else if let Some(start) = starts.remove(&sign) {
                pauses.push(start..=change);
            }
        }
        Ok(pauses)
    }
}

pub(super) fn has_conflict_markers(version: Version, contents: &Contents) -> bool {
    if !contents.size(&version.id).is_ok_and(|size| size <= MAX_SEARCHED_BYTES) {
        return false;
    }
    let Ok(bytes) = contents.read(&version.id) else { return false };
    let mut lines = bytes.split(|byte| *byte == b'\n');
    [b"<<<<<<< ", b">>>>>>> "].iter().all(|marker| lines.any(|line| line.starts_with(*marker)))
}
