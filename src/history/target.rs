//! What a restore should leave on disk, and the steps that lead there.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::checkpoint::{Item, read_listing};
use super::found::{Found, metadata_at};
use super::limits::CHANGE_LIMITS;
use super::objects::{ObjectId, Objects};
use super::step::{Step, Version};
use super::writer::default_permissions;
use crate::fs::ConfinedPath;

pub(super) struct Target<'a> {
    root: &'a Path,
    /// What the user named, from the root.
    paths: &'a [PathBuf],
    /// By absolute path, so a folder comes just before what is in it.
    versions: BTreeMap<PathBuf, Version>,
}

impl<'a> Target<'a> {
    pub fn new(root: &'a Path, paths: &'a [PathBuf]) -> Self {
        Self { root, paths, versions: BTreeMap::new() }
    }

    /// Adds those of the paths that the checkpoint holds, with the folders above and all that is beneath them.
    pub fn add_checkpoint(&mut self, objects: &Objects, top: ObjectId) -> Result<()> {
        let mut queue = Vec::new();
        for named in self.paths {
            let Some(chain) = descend(objects, top, named)? else { continue };
            let (mut path, mut version) =
                (self.root.to_owned(), Version { id: top, ..Version::folder(0) });
            for item in chain {
                self.versions.insert(path.clone(), version);
                path.push(item.name);
                version = item.version;
            }
            queue.push((path, version));
        }
        while let Some((path, version)) = queue.pop() {
            if version.is_folder() {
                let items = read_listing(objects, &version.id)?;
                queue.extend(items.into_iter().map(|item| (path.join(item.name), item.version)));
            }
            self.versions.insert(path, version);
        }
        self.versions.remove(self.root);
        Ok(())
    }

    /// Lays a file tool's later step over the rest. A file that it deleted comes back only if it was named.
    pub fn add_tool_step(&mut self, step: &Step) {
        let path = &step.place.path;
        let beneath = self.versions.range(path.clone()..).map(|(other, _)| other);
        for replaced in
            beneath.take_while(|other| other.starts_with(path)).cloned().collect::<Vec<_>>()
        {
            self.versions.remove(&replaced);
        }
        let is_named = self.paths.iter().any(|named| self.root.join(named) == *path);
        let Some(version) = step.after.or(step.before.filter(|_| is_named)) else { return };
        self.versions.insert(path.clone(), version);
        for parent in self.place(path).parents() {
            if !self.versions.get(&parent.path).is_some_and(Version::is_folder) {
                self.versions.insert(parent.path, Version::folder(default_permissions(0o777)));
            }
        }
    }

    /// Refuses to replace what an undo could not put back.
    pub fn steps(&self) -> Result<Vec<Step>> {
        let mut steps = Vec::new();
        for (path, version) in &self.versions {
            let place = self.place(path);
            let obstacle = match metadata_at(&place)? {
                None => {
                    let folder =
                        version.is_folder().then(|| Version::folder(version.permissions()));
                    steps.push(Step::new(place, None, folder.or(Some(*version))));
                    continue;
                }
                Some(found) if version.is_folder() && found.is_dir() => continue,
                Some(_) if version.is_folder() => "is no longer a folder".to_owned(),
                Some(found) if !found.is_file() && !found.is_symlink() => {
                    "is no longer a file".to_owned()
                }
                Some(found) if found.len() > CHANGE_LIMITS.file_bytes as u64 => {
                    format!("has grown past {} MiB", CHANGE_LIMITS.file_bytes >> 20)
                }
                Some(_) => {
                    let current = Found::at(&place)?.map(|found| found.version);
                    steps.extend(
                        Some(Step::new(place, current, Some(*version))).filter(Step::has_effect),
                    );
                    continue;
                }
            };
            bail!("{} {obstacle}, so nothing was touched; move it away first", path.display());
        }
        Ok(steps)
    }

    fn place(&self, path: &Path) -> ConfinedPath {
        ConfinedPath { base: self.root.to_owned(), path: path.to_owned() }
    }
}

/// The item for each component of `path`, if the checkpoint holds it.
pub(super) fn descend(objects: &Objects, top: ObjectId, path: &Path) -> Result<Option<Vec<Item>>> {
    let (mut chain, mut folder) = (Vec::new(), Some(top));
    for name in path {
        let items = folder.map(|id| read_listing(objects, &id)).transpose()?;
        let Some(item) = items.into_iter().flatten().find(|item| item.name == name) else {
            return Ok(None);
        };
        folder = item.version.is_folder().then_some(item.version.id);
        chain.push(item);
    }
    Ok(Some(chain))
}
