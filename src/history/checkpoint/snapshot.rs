//! Finds paths in a snapshot.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::listing::read_listing;
use crate::history::objects::{ObjectId, Objects};
use crate::history::step::Version;

pub struct Snapshot<'a> {
    pub objects: &'a Objects,
    /// The listing of the project's root.
    pub top: ObjectId,
}

impl Snapshot<'_> {
    /// `path` is from the root.
    pub fn holds(&self, path: &Path) -> Result<bool> {
        Ok(self.descend(path)?.is_some())
    }

    /// The folders above `path`, itself, and all beneath it. A folder comes before what it holds.
    pub fn versions(&self, path: &Path) -> Result<Vec<(PathBuf, Version)>> {
        let Some(mut versions) = self.descend(path)? else { return Ok(Vec::new()) };
        let mut queue = Vec::from_iter(versions.pop());
        while let Some((path, version)) = queue.pop() {
            if version.is_folder() {
                let items = read_listing(self.objects, &version.id)?;
                queue.extend(items.into_iter().map(|item| (path.join(item.name), item.version)));
            }
            versions.push((path, version));
        }
        Ok(versions)
    }

    /// The root, and the version of each component of `path`.
    fn descend(&self, path: &Path) -> Result<Option<Vec<(PathBuf, Version)>>> {
        let mut reached = (PathBuf::new(), Version { id: self.top, ..Version::folder(0) });
        let mut chain = Vec::new();
        for name in path {
            if !reached.1.is_folder() {
                return Ok(None);
            }
            let items = read_listing(self.objects, &reached.1.id)?;
            let Some(item) = items.into_iter().find(|item| item.name == name) else {
                return Ok(None);
            };
            let next = (reached.0.join(name), item.version);
            chain.push(reached);
            reached = next;
        }
        chain.push(reached);
        Ok(Some(chain))
    }
}
