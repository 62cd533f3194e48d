//! Lists checkpoints and brings paths back from one.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use rusqlite::Row;
use serde::Serialize;

use super::checkpoint::{Item, read_listing, store_of};
use super::history::Reversal;
use super::objects::{FolderLock, ObjectId, Objects};
use super::place::{Place, resolve};
use super::project::time_from_row;
use super::step::{Step, Version};
use super::{History, JobRef, Reverted, Run};

#[derive(Clone, Debug, Serialize)]
pub struct Checkpoint {
    pub id: i64,
    pub time: Timestamp,
    /// The job that it was taken before.
    #[serde(flatten)]
    pub job: JobRef,
    /// That job's arguments in brief, while the record has them.
    pub summary: Option<String>,
    pub files: u32,
    #[serde(skip)]
    listing: ObjectId,
}

impl History {
    /// Oldest first.
    pub fn checkpoints(&self) -> Result<Vec<Checkpoint>> {
        let query = "SELECT checkpoints.*, summary FROM checkpoints LEFT JOIN jobs USING (job)
                     WHERE checkpoints.project = ? ORDER BY id";
        let read = |row: &Row| {
            let (id, time, job) = (row.get("id")?, time_from_row(row)?, JobRef::from_row(row)?);
            let (summary, files, listing) = (row.get("summary")?, row.get("files")?, row.get("listing")?);
            Ok(Checkpoint { id, time, job, summary, files, listing })
        };
        self.workspace
            .store
            .with(|database| database.prepare(query)?.query_map([self.workspace.project], read)?.collect())
    }

    /// Makes these files, and the files in these folders, what they were at the checkpoint. Files made since stay.
    /// With no id, it uses the newest checkpoint that holds all the paths. They may be relative to the current
    /// directory.
    pub fn restore(&self, checkpoint: Option<i64>, paths: &[PathBuf], run: Run) -> Result<Reverted> {
        ensure!(!paths.is_empty(), "name the files or folders to restore; `.` is the current folder");
        let mut paths = paths.iter().map(|path| self.relative(path)).collect::<Result<Vec<_>>>()?;
        paths.sort();
        paths.dedup_by(|later, earlier| later.starts_with(earlier));

        let folder = store_of(&self.workspace.store, self.workspace.project);
        let _kept = FolderLock::shared(&folder)?;
        let objects = Objects::open(&folder)?;
        let mut candidates = self.checkpoints()?;
        candidates.retain(|candidate| checkpoint.is_none_or(|id| id == candidate.id));
        let mut problem = format!("{} has no such checkpoint", self.root().display());
        'candidates: for candidate in candidates.iter().rev() {
            let mut chains = Vec::new();
            for path in &paths {
                let Some(chain) = descend(&objects, candidate.listing, path)? else {
                    let holder = checkpoint.map_or("any checkpoint".to_owned(), |id| format!("checkpoint {id}"));
                    problem = format!("{} is not in {holder} (ignored and very large files never are)", path.display());
                    continue 'candidates;
                };
                chains.push(chain);
            }
            let steps = self.plan(&objects, candidate.listing, chains)?;
            let names: Vec<_> = paths.iter().map(|path| Path::new(".").join(path).display().to_string()).collect();
            let summary = format!("checkpoint {}: {}", candidate.id, names.join(" "));
            return self
                .revert(Reversal { tool: "restore", summary, undoes: Vec::new(), steps, objects: &objects }, run);
        }
        anyhow::bail!("{problem}; `notioncode restore` lists the checkpoints")
    }

    /// The path may be gone, and if it is a symbolic link, the link itself is meant.
    fn relative(&self, typed: &Path) -> Result<PathBuf> {
        let absolute = std::path::absolute(typed)?;
        let resolved = match (resolve(&absolute), absolute.parent().zip(absolute.file_name())) {
            (resolved, Some((parent, name))) if resolved != self.root() => resolve(parent).join(name),
            (resolved, _) => resolved,
        };
        let relative = resolved.strip_prefix(self.root()).ok().map(Path::to_owned);
        relative.with_context(|| format!("{} is outside the project {}", resolved.display(), self.root().display()))
    }

    fn plan(&self, objects: &Objects, top: ObjectId, chains: Vec<Vec<Item>>) -> Result<Vec<Step>> {
        let mut steps = Vec::new();
        let mut queue = Vec::new();
        let place = |path| Place { base: self.root().to_owned(), path };
        let folder_step =
            |path, version: Version| Step::new(place(path), None, Some(Version::folder(version.permissions())));
        for chain in chains {
            let (mut path, mut version) = (self.root().to_owned(), Version { id: top, ..Version::folder(0) });
            for item in chain {
                steps.push(folder_step(path.clone(), version));
                path.push(item.name);
                version = item.version;
            }
            queue.push((path, version));
        }
        while let Some((path, version)) = queue.pop() {
            if version.is_folder() {
                queue.extend(
                    read_listing(objects, &version.id)?.into_iter().map(|item| (path.join(item.name), item.version)),
                );
                steps.push(folder_step(path, version));
            } else {
                let place = place(path);
                let current = place.read()?.map(|found| found.version);
                steps.push(Step::new(place, current, Some(version)));
            }
        }
        steps.retain(|step| step.has_effect() && !(step.is_folder() && step.place.path.is_dir()));
        steps.sort_by(|one, other| one.place.path.cmp(&other.place.path));
        steps.dedup_by(|one, other| one.place.path == other.place.path);
        Ok(steps)
    }
}

/// The item for each component of `path`, if the checkpoint holds it.
fn descend(objects: &Objects, top: ObjectId, path: &Path) -> Result<Option<Vec<Item>>> {
    let (mut chain, mut folder) = (Vec::new(), Some(top));
    for name in path {
        let items = folder.map(|id| read_listing(objects, &id)).transpose()?;
        let Some(item) = items.into_iter().flatten().find(|item| item.name == name) else { return Ok(None) };
        folder = item.version.is_folder().then_some(item.version.id);
        chain.push(item);
    }
    Ok(Some(chain))
}
