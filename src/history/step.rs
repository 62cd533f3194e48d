//! The unit of history: one path going from one version to another.

use std::path::PathBuf;

use rusqlite::types::{Assign, FromSql, FromSqlResult, ToSql, ValueRef};

use super::objects::ObjectId;
use crate::fs::ConfinedPath;

/// What is at a path: a file, a symbolic link (whose content is its target) or a folder
/// (which has none).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Version {
    /// Type and permission bits, as `stat` gives them.
    pub mode: u32,
    pub id: ObjectId,
}

impl Version {
    /// As the id of both versions of a file: only its mode changed. Folders have this id too.
    pub const UNREAD: ObjectId = [0; 32];
    /// As the id of `after`: the file changed again before it could be read. It matches no content.
    pub const UNKNOWN: ObjectId = [0xff; 32];

    pub fn folder(permissions: u32) -> Self {
        Self { mode: libc::S_IFDIR | permissions, id: Self::UNREAD }
    }

    pub fn kind(&self) -> u32 {
        self.mode & libc::S_IFMT
    }

    pub fn permissions(&self) -> u32 {
        self.mode & 0o7777
    }

    pub fn is_folder(&self) -> bool {
        self.kind() == libc::S_IFDIR
    }

    pub fn is_file(&self) -> bool {
        self.kind() == libc::S_IFREG
    }
}

/// Permissions are left out: a `chmod` in between is no reason to refuse an edit or its undo.
pub(super) fn same_content(one: Option<Version>, other: Option<Version>) -> bool {
    one.map(|version| (version.kind(), version.id))
        == other.map(|version| (version.kind(), version.id))
}

#[derive(Clone, Debug)]
pub(super) struct Step {
    pub place: ConfinedPath,
    pub moved_from: Option<PathBuf>,
    pub before: Option<Version>,
    pub after: Option<Version>,
}

impl Step {
    pub fn new(place: ConfinedPath, before: Option<Version>, after: Option<Version>) -> Self {
        Self { place, moved_from: None, before, after }
    }

    pub fn reversed(&self) -> Self {
        Self::new(self.place.clone(), self.after, self.before)
    }

    pub fn is_folder(&self) -> bool {
        self.before.or(self.after).is_some_and(|version| version.is_folder())
    }

    pub fn has_effect(&self) -> bool {
        self.before != self.after
    }

    pub fn changes_file(&self) -> bool {
        self.has_effect() && !self.is_folder()
    }
}

pub(super) fn paths_of(steps: &[Step]) -> Vec<PathBuf> {
    steps.iter().map(|step| step.place.path.clone()).collect()
}

impl ToSql for Version {
    fn to_sql(&self, assign: Assign) -> rusqlite::Result<()> {
        [&self.mode.to_be_bytes()[..], &self.id].concat().to_sql(assign)
    }
}

impl FromSql for Version {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        let [first, second, third, fourth, id @ ..] = <[u8; 36]>::column_result(value)?;
        Ok(Self { mode: u32::from_be_bytes([first, second, third, fourth]), id })
    }
}
