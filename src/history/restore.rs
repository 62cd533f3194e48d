//! Brings chosen paths back, from the record or from a snapshot.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;

use super::checkpoint::{Snapshot, store_of};
use super::contents::Contents;
use super::git_remark::brief_list;
use super::objects::{FolderLock, Objects};
use super::operator::History;
use super::points::Checkpoint;
use super::reversal::{Reversal, Reverted, Run};
use super::selection::jobs_newest_first;
use super::step::paths_of;
use super::target::{Condition, Target};
use crate::fs::resolve;

const LIST: &str = "`notioncode restore` lists the checkpoints";

/// How far back to look for a checkpoint that differs. Each comparison may read every file.
const MAX_COMPARED: usize = 10;

#[derive(Debug, Serialize)]
pub struct Restored {
    #[serde(flatten)]
    pub reverted: Reverted,
    /// If there was nothing to do: the newest checkpoint from which something would come back.
    pub differing_checkpoint: Option<i64>,
}

/// All that a restore can draw on.
struct Sources<'a> {
    history: &'a History,
    contents: &'a Contents<'a>,
    objects: Option<&'a Objects>,
    /// Oldest first.
    snapshots: Vec<Checkpoint>,
    point_offset: i64,
    git_pauses: Vec<RangeInclusive<i64>>,
}

impl History {
    /// Makes these files, and those in these folders, what they were at the checkpoint. With none,
    /// it brings back the last version of what commands removed or changed. Other files stay.
    pub fn restore(
        &self,
        checkpoint: Option<i64>,
        typed: &[PathBuf],
        run: Run,
    ) -> Result<Restored> {
        ensure!(!typed.is_empty(), "name the files or folders to restore; `.` is this folder");
        self.catch_up()?;
        let store = &self.workspace.store;
        let snapshots = self.snapshots()?;
        let folder = (!snapshots.is_empty()).then(|| store_of(store, self.workspace.project));
        let _kept = folder.as_deref().map(FolderLock::shared).transpose()?;
        let objects = folder.as_deref().map(Objects::open).transpose()?;
        let objects = objects.as_ref();
        let contents = &Contents::hold(store)?.with_snapshots(objects);
        let point_offset = self.point_offset()?;
        let git_pauses = self.git_pauses()?;
        let sources =
            Sources { history: self, contents, objects, snapshots, point_offset, git_pauses };

        let paths = sources.paths(typed)?;
        let mut target = Target::new(self.root());
        let mut used = Vec::new();
        for path in &paths {
            let source = match checkpoint {
                Some(id) => Some(sources.want_checkpoint(id, path, &mut target)?),
                None => sources.want_latest(path, &mut target)?,
            };
            if let Some(source) = source.filter(|source| !used.contains(source)) {
                used.push(source);
            }
        }
        let steps = target.steps()?;
        let differing_checkpoint =
            if steps.is_empty() { sources.newest_differing(&paths, checkpoint)? } else { None };
        let origins = target.origins(&steps);
        if checkpoint.is_none() && !origins.is_empty() {
            let jobs = jobs_newest_first(&origins);
            let ids = jobs.iter().map(|made| made.job.job_id.clone()).collect();
            used.push(format!("the versions kept for {}", brief_list(ids)));
        }
        let name = |path: &PathBuf| match path.display().to_string() {
            name if name.is_empty() => "the project".to_owned(),
            name => name,
        };
        let mut summary = brief_list(paths.iter().map(name).collect());
        if !used.is_empty() {
            summary += &format!(" from {}", used.join(" and "));
        }
        let reversal = Reversal {
            tool: "restore",
            summary,
            undoes: Vec::new(),
            by_commands: paths_of(&steps).into_iter().collect(),
            steps,
        };
        Ok(Restored { reverted: self.revert(reversal, contents, run)?, differing_checkpoint })
    }
}

/// Paths are from the root. What wants something returns the name of its checkpoint.
impl Sources<'_> {
    fn want_latest(&self, path: &Path, target: &mut Target) -> Result<Option<String>> {
        let named = self.absolute(path);
        let trail = self.history.trail_in_effect(&named, self.contents)?;
        if trail.harmful_commands().next().is_none()
            && let Some(holder) = self.newest_holder(path)?
        {
            let mut source = self.want_checkpoint(holder.id, path, target)?;
            if trail.want_writes_after(holder.time, target) {
                source += " and the last writes by file tools";
            }
            return Ok(Some(source));
        }
        ensure!(
            !trail.is_empty(),
            "history has no version of {}: no job changed it, or that is undone or no longer kept; \
             `notioncode log` shows what changed",
            named.display()
        );
        trail.want_last_versions(&self.git_pauses, self.contents, target)?;
        Ok(None)
    }

    fn want_checkpoint(&self, id: i64, path: &Path, target: &mut Target) -> Result<String> {
        let old = self.snapshots.iter().find(|snapshot| snapshot.id == id);
        if let Some(snapshot) = old.and_then(|old| self.open(old)) {
            ensure!(
                snapshot.holds(path)?,
                "{} is not in checkpoint {id} (ignored and very large files never are); {LIST}",
                path.display()
            );
            for (path, version) in snapshot.versions(path)? {
                let condition =
                    if version.is_folder() { Condition::IfMissing } else { Condition::Always };
                target.want(&self.absolute(&path), version, condition);
            }
            return Ok(format!("checkpoint {id}"));
        }
        let change = id.saturating_sub(self.point_offset);
        if self.history.changes("id = ?", [change])?.is_empty() {
            bail!("{} has no such checkpoint; {LIST}", self.history.root().display());
        }
        let named = self.absolute(path);
        let trail = self.history.trail(&named, &format!("id >= {change}"), self.contents)?;
        trail.want_first_versions(target)?;
        let is_there = target.get(&named).is_some() || named.symlink_metadata().is_ok();
        ensure!(is_there, "{} is not in checkpoint {id}; {LIST}", path.display());
        Ok(format!("checkpoint {id}"))
    }

    fn newest_differing(&self, paths: &[PathBuf], limit: Option<i64>) -> Result<Option<i64>> {
        let mut candidates: Vec<_> = self.snapshots.iter().map(|snapshot| snapshot.id).collect();
        for path in paths {
            let named = self.absolute(path);
            let trail = self.history.trail_in_effect(&named, self.contents)?;
            candidates.extend(trail.harmful_commands().map(|made| self.point_offset + made.id));
        }
        candidates.retain(|id| limit.is_none_or(|limit| *id < limit));
        candidates.sort_unstable();
        candidates.dedup();
        let differs = |id: &i64| {
            let mut target = Target::new(self.history.root());
            let holds = |path: &PathBuf| self.want_checkpoint(*id, path, &mut target).is_ok();
            // Something in the way is a difference too.
            paths.iter().all(holds) && !target.steps().is_ok_and(|steps| steps.is_empty())
        };
        Ok(candidates.into_iter().rev().take(MAX_COMPARED).find(differs))
    }

    fn newest_holder(&self, path: &Path) -> Result<Option<&Checkpoint>> {
        for checkpoint in self.snapshots.iter().rev() {
            if let Some(snapshot) = self.open(checkpoint)
                && snapshot.holds(path)?
            {
                return Ok(Some(checkpoint));
            }
        }
        Ok(None)
    }

    fn open(&self, checkpoint: &Checkpoint) -> Option<Snapshot<'_>> {
        Some(Snapshot { objects: self.objects?, top: checkpoint.listing? })
    }

    /// Sorted, and without those that lie beneath another.
    fn paths(&self, typed: &[PathBuf]) -> Result<Vec<PathBuf>> {
        let mut paths = Vec::new();
        for path in typed {
            let (literal, resolved) = relative(self.history.root(), path)?;
            // A symbolic link that took the place of a folder must not send the restore elsewhere.
            paths.push(match literal {
                Some(literal) if literal != resolved && self.knows(&literal)? => literal,
                _ => resolved,
            });
        }
        paths.sort();
        paths.dedup_by(|later, earlier| later.starts_with(earlier));
        Ok(paths)
    }

    fn knows(&self, path: &Path) -> Result<bool> {
        let named = self.absolute(path);
        let is_on_record = !self.history.trail_in_effect(&named, self.contents)?.is_empty();
        Ok(is_on_record || self.newest_holder(path)?.is_some())
    }

    fn absolute(&self, path: &Path) -> PathBuf {
        self.history.root().join(path).components().collect()
    }
}

/// The path from the root as it was typed, and with links followed. It may be gone, and if it is a
/// symbolic link, the link itself is meant. From outside the project, one that does not lead into
/// it starts at the root.
fn relative(root: &Path, typed: &Path) -> Result<(Option<PathBuf>, PathBuf)> {
    let here = std::env::current_dir().unwrap_or_else(|_| root.to_owned());
    let follow = |absolute: &Path| match absolute.parent().zip(absolute.file_name()) {
        Some((parent, name)) if resolve(absolute) != root => resolve(parent).join(name),
        _ => resolve(absolute),
    };
    let is_from_here = here.starts_with(root) || follow(&here.join(typed)).starts_with(root);
    let absolute = if is_from_here { here.join(typed) } else { root.join(typed) };
    let resolved = follow(&absolute);
    let inside = |path: &Path| path.strip_prefix(root).ok().map(Path::to_owned);
    let outside = || format!("{} is outside the project {}", resolved.display(), root.display());
    Ok((inside(&absolute), inside(&resolved).with_context(outside)?))
}
