//! Lists checkpoints and brings paths back from one.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use rusqlite::Row;
use serde::Serialize;

use super::checkpoint::store_of;
use super::journal;
use super::objects::{FolderLock, ObjectId, Objects, VersionStore};
use super::project::{JobRef, time_from_row};
use super::reversal::{History, Reversal, Reverted, Run};
use super::target::{Target, descend};
use crate::fs::resolve;

#[derive(Debug, Serialize)]
pub struct Restored {
    #[serde(flatten)]
    pub reverted: Reverted,
    /// If there was nothing to do: the newest checkpoint, up to the one used, from which something would come back.
    pub differing_checkpoint: Option<i64>,
}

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
            let (summary, files, listing) =
                (row.get("summary")?, row.get("files")?, row.get("listing")?);
            Ok(Checkpoint { id, time, job, summary, files, listing })
        };
        self.workspace.store.with(|database| {
            database.prepare(query)?.query_map([self.workspace.project], read)?.collect()
        })
    }

    /// Makes these files, and the files in these folders, what they were at the checkpoint. Other files stay.
    /// With no id, it uses the newest checkpoint that holds all the paths, and what file tools have written since.
    pub fn restore(
        &self,
        checkpoint: Option<i64>,
        typed: &[PathBuf],
        run: Run,
    ) -> Result<Restored> {
        const LIST: &str = "`notioncode restore` lists the checkpoints";
        ensure!(
            !typed.is_empty(),
            "name the files or folders to restore; `.` is the current folder"
        );
        let store = &self.workspace.store;
        let folder = store_of(store, self.workspace.project);
        let _kept = (FolderLock::shared(&folder)?, VersionStore::hold(store)?);
        let objects = Objects::open(&folder)?.and(&VersionStore::folder(store))?;
        let all = self.checkpoints()?;
        let candidates: Vec<_> =
            all.iter().filter(|one| checkpoint.is_none_or(|id| id == one.id)).collect();
        ensure!(
            checkpoint.is_none() || !candidates.is_empty(),
            "{} has no such checkpoint; {LIST}",
            self.root().display()
        );
        let holder = |paths: &[PathBuf]| newest_holder(&objects, &candidates, paths);

        let mut paths = Vec::new();
        for path in typed {
            let (literal, resolved) = self.relative(path)?;
            // A symbolic link that took the place of a folder must not send the restore to other files.
            paths.push(match literal {
                Some(literal) if holder(std::slice::from_ref(&literal))?.is_some() => literal,
                _ => resolved,
            });
        }
        paths.sort();
        paths.dedup_by(|later, earlier| later.starts_with(earlier));

        let (mut held, mut written) = (Vec::new(), Vec::new());
        let tool_steps = |path: &Path, since| match checkpoint {
            Some(_) => Ok(Vec::new()),
            None => journal::tool_steps(
                &self.workspace,
                &self.root().join(path).components().collect::<PathBuf>(),
                since,
            ),
        };
        for path in &paths {
            if holder(std::slice::from_ref(path))?.is_some() {
                held.push(path.clone());
                continue;
            }
            let steps = tool_steps(path, 0)?;
            let place =
                checkpoint.map_or("any checkpoint".to_owned(), |id| format!("checkpoint {id}"));
            ensure!(
                !steps.is_empty(),
                "{} is not in {place} (ignored and very large files never are); {LIST}",
                path.display()
            );
            written.extend(steps);
        }
        let (mut target, mut sources, mut older) =
            (Target::new(self.root(), &paths), Vec::new(), &all[..0]);
        if !held.is_empty() {
            let used = holder(&held)?
                .context("no one checkpoint holds all these paths; restore them one at a time")?;
            target.add_checkpoint(&objects, used.listing)?;
            for path in &held {
                written.extend(tool_steps(path, used.time.as_microsecond())?);
            }
            sources.push(format!("checkpoint {}", used.id));
            older = &all[..all.partition_point(|one| one.id <= used.id)];
        }
        sources.extend((!written.is_empty()).then(|| "the last writes by file tools".to_owned()));
        written.iter().for_each(|step| target.add_tool_step(step));

        let steps = target.steps()?;
        let differing_checkpoint =
            if steps.is_empty() { self.newest_differing(&objects, older, &paths)? } else { None };
        let names: Vec<_> =
            paths.iter().map(|path| Path::new(".").join(path).display().to_string()).collect();
        let summary = format!("{}: {}", sources.join(" and "), names.join(" "));
        let reversal =
            Reversal { tool: "restore", summary, undoes: Vec::new(), steps, objects: &objects };
        Ok(Restored { reverted: self.revert(reversal, run)?, differing_checkpoint })
    }

    fn newest_differing(
        &self,
        objects: &Objects,
        checkpoints: &[Checkpoint],
        paths: &[PathBuf],
    ) -> Result<Option<i64>> {
        // Most checkpoints hold the same for these paths, and each comparison reads every file.
        let mut compared = HashSet::new();
        for checkpoint in checkpoints.iter().rev() {
            let content = |path: &PathBuf| {
                let chain = descend(objects, checkpoint.listing, path)?;
                Ok(chain.map(|chain| {
                    chain.last().map_or((0, checkpoint.listing), |item| {
                        (item.version.mode, item.version.id)
                    })
                }))
            };
            let contents = paths.iter().map(content).collect::<Result<Option<Vec<_>>>>()?;
            if contents.is_some_and(|contents| compared.insert(contents)) {
                let mut target = Target::new(self.root(), paths);
                target.add_checkpoint(objects, checkpoint.listing)?;
                // Something in the way is a difference too.
                if !target.steps().is_ok_and(|steps| steps.is_empty()) {
                    return Ok(Some(checkpoint.id));
                }
            }
        }
        Ok(None)
    }

    /// The path from the root as it was typed, and with links followed. It may be gone, and if it is a symbolic link,
    /// the link itself is meant. From outside the project, one that does not lead into it starts at the root.
    fn relative(&self, typed: &Path) -> Result<(Option<PathBuf>, PathBuf)> {
        let (root, here) =
            (self.root(), std::env::current_dir().unwrap_or_else(|_| self.root().to_owned()));
        let follow = |absolute: &Path| match (
            resolve(absolute),
            absolute.parent().zip(absolute.file_name()),
        ) {
            (resolved, Some((parent, name))) if resolved != root => resolve(parent).join(name),
            (resolved, _) => resolved,
        };
        let from_here = here.starts_with(root) || follow(&here.join(typed)).starts_with(root);
        let absolute = if from_here { here.join(typed) } else { root.join(typed) };
        let (resolved, inside) =
            (follow(&absolute), |path: &Path| path.strip_prefix(root).ok().map(Path::to_owned));
        let outside =
            || format!("{} is outside the project {}", resolved.display(), root.display());
        Ok((inside(&absolute), inside(&resolved).with_context(outside)?))
    }
}

fn newest_holder<'a>(
    objects: &Objects,
    checkpoints: &[&'a Checkpoint],
    paths: &[PathBuf],
) -> Result<Option<&'a Checkpoint>> {
    for checkpoint in checkpoints.iter().rev() {
        let chains = paths.iter().map(|path| descend(objects, checkpoint.listing, path));
        if chains.collect::<Result<Option<Vec<_>>>>()?.is_some() {
            return Ok(Some(checkpoint));
        }
    }
    Ok(None)
}
