//! Finds in the record what a restore of one path brings back.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::RangeInclusive;
use std::path::Path;

use anyhow::Result;
use jiff::Timestamp;

use super::contents::Contents;
use super::git_pause::has_conflict_markers;
use super::git_whole::{Point, ends_repository, is_live, repository_of, want_repositories};
use super::net::{Net, is_mode_only};
use super::operator::History;
use super::project::path_bytes;
use super::selection::{IN_EFFECT, Made};
use super::step::{Step, Version};
use super::target::{Condition, Target};

/// The steps of the record at or beneath one path.
pub(super) struct Trail<'a> {
    named: &'a Path,
    /// Oldest first, with the steps of each job added up.
    jobs: Vec<(Made, Vec<Step>)>,
}

/// The last step of a path, and the position of its job in the trail.
type Last<'a> = (usize, &'a Step);

impl History {
    /// `condition` picks the changes.
    pub(super) fn trail<'a>(
        &self,
        named: &'a Path,
        condition: &str,
        contents: &Contents,
    ) -> Result<Trail<'a>> {
        // `0` is the byte after `/`. The range also holds a few neighbours, such as `name-2`.
        let condition = format!(
            "{condition} AND id IN (SELECT change FROM steps WHERE path >= ? AND path < ?)"
        );
        let end = [path_bytes(named), b"0"].concat();
        let changes = self.changes(&condition, (path_bytes(named), end))?;
        let mut jobs = Vec::new();
        for rows in changes.chunk_by(|one, other| one.job == other.job) {
            let mut steps = self.steps(rows)?;
            steps.retain(|step| step.place.path.starts_with(named));
            jobs.push((rows[0].clone(), Net::of(steps, contents).steps));
        }
        jobs.retain(|(_, steps)| !steps.is_empty());
        Ok(Trail { named, jobs })
    }

    pub(super) fn trail_in_effect<'a>(
        &self,
        named: &'a Path,
        contents: &Contents,
    ) -> Result<Trail<'a>> {
        self.trail(named, IN_EFFECT, contents)
    }
}

impl Trail<'_> {
    pub fn is_empty(&self) -> bool {
        self.jobs.is_empty()
    }

    /// The commands that removed or changed something, oldest first.
    pub fn harmful_commands(&self) -> impl DoubleEndedIterator<Item = &Made> {
        let is_harm = |step: &Step| match repository_of(step, self.named) {
            Some(directory) => ends_repository(step, directory) && !is_live(directory),
            None => step.before.is_some(),
        };
        let commands = self.jobs.iter().filter(|(made, _)| made.by_command);
        commands.filter(move |(_, steps)| steps.iter().any(is_harm)).map(|(made, _)| made)
    }

    /// Wants each path as it was before the first job of the trail.
    pub fn want_first_versions(&self, target: &mut Target) -> Result<()> {
        let mut first: BTreeMap<(&Path, bool), Option<Version>> = BTreeMap::new();
        for step in self.jobs.iter().flat_map(|(_, steps)| steps) {
            if self.is_of_repository(step) {
                continue;
            }
            let key = (step.place.path.as_path(), step.is_folder());
            let version = first.entry(key).or_insert(step.before);
            if let (Some(version), Some(later)) = (version, step.before)
                && version.id == Version::UNREAD
            {
                version.id = later.id;
            }
        }
        for ((path, _), version) in first {
            let Some(version) = version else { continue };
            target.want(path, version, Condition::Always);
        }
        want_repositories(self.named, &self.jobs, Point::BeforeFirstJob, target)
    }

    /// Wants the last version of what is missing. A change to a file that is still there is taken
    /// back only if the file was named, or the last harmful command made it.
    pub fn want_last_versions(
        &self,
        git_pauses: &[RangeInclusive<i64>],
        texts: &Contents,
        target: &mut Target,
    ) -> Result<()> {
        let last_harmful = self.harmful_commands().max_by_key(|made| made.order());
        let is_recent = |made: &Made| last_harmful.is_some_and(|last| last.job == made.job);
        let passing = self.passing_versions(git_pauses);
        let mut contents: BTreeMap<(&Path, bool), Last> = BTreeMap::new();
        let mut modes: BTreeMap<(&Path, bool), Last> = BTreeMap::new();
        let mut removed_folders = HashMap::new();
        for (position, (_, steps)) in self.jobs.iter().enumerate() {
            for step in steps.iter().filter(|step| !self.is_of_repository(step)) {
                let key = (step.place.path.as_path(), step.is_folder());
                if is_mode_only(step) || step.is_folder() && step.before.and(step.after).is_some() {
                    modes.insert(key, (position, step));
                    continue;
                }
                modes.remove(&key);
                contents.insert(key, (position, step));
                if step.is_folder() && step.after.is_none() {
                    removed_folders.insert(key.0, position);
                }
            }
        }
        // Where a path has been both a file and a folder, what was lost last is wanted last.
        let mut in_order: Vec<_> = contents.into_values().collect();
        in_order.sort_by_key(|(position, step)| (*position, step.before.is_some()));
        for (position, step) in in_order {
            let mut above = step.place.path.ancestors().skip(1);
            // It was not in its folder when that was removed.
            if step.after.is_none()
                && above.any(|folder| removed_folders.get(folder) > Some(&position))
            {
                continue;
            }
            let made = &self.jobs[position].0;
            let path = step.place.path.as_path();
            let has_markers = |version| has_conflict_markers(version, texts);
            let is_resolution = || {
                let versions = step.before.zip(step.after);
                versions.is_some_and(|(old, new)| has_markers(old) && !has_markers(new))
            };
            let is_passing = path != self.named
                && (passing.contains(&(position, path)) || is_recent(made) && is_resolution());
            let lost = step.before.filter(|_| made.by_command && !is_passing);
            if let Some((version, condition)) = self.last_version(step, lost, is_recent(made)) {
                target.want(path, version, condition);
                target.credit(path, made);
            }
        }
        for (position, step) in modes.into_values() {
            let made = &self.jobs[position].0;
            let is_named = step.place.path == self.named;
            if made.by_command && (is_named || is_recent(made)) {
                want_old_mode(step, target);
                target.credit(&step.place.path, made);
            }
        }
        want_repositories(self.named, &self.jobs, Point::BeforeLastRemoval, target)
    }

    /// Lays what file tools did after `time` over a snapshot.
    pub fn want_writes_after(&self, time: Timestamp, target: &mut Target) -> bool {
        let later = self.jobs.iter().filter(|(made, _)| made.time > time && made.by_tool());
        let mut has_any = false;
        for step in later.flat_map(|(_, steps)| steps).filter(|step| !step.is_folder()) {
            has_any = true;
            let path = &step.place.path;
            match step.after.or(step.before.filter(|_| path == self.named)) {
                Some(version) => target.want(path, version, Condition::Always),
                None => target.forget(path),
            }
        }
        has_any
    }

    /// The steps, by job and path, whose old version was both made and replaced while git waited.
    fn passing_versions(&self, git_pauses: &[RangeInclusive<i64>]) -> HashSet<(usize, &Path)> {
        let mut passing = HashSet::new();
        for pause in git_pauses {
            let mut written = HashMap::new();
            let jobs = self.jobs.iter().enumerate();
            for (position, (_, steps)) in jobs.filter(|(_, (made, _))| pause.contains(&made.id)) {
                for step in steps {
                    let path = step.place.path.as_path();
                    let earlier = written.insert(path, step.after).flatten();
                    if earlier.is_some() && earlier == step.before {
                        passing.insert((position, path));
                    }
                }
            }
        }
        passing
    }

    /// `lost` is the old version, if a command destroyed it and it is worth having.
    fn last_version(
        &self,
        step: &Step,
        lost: Option<Version>,
        is_recent: bool,
    ) -> Option<(Version, Condition)> {
        let is_named = step.place.path == self.named;
        let left = step.after.filter(|after| after.id != Version::UNKNOWN);
        if is_named && !step.is_folder() {
            return Some((lost.or(left).or(step.before)?, Condition::Always));
        }
        match (lost, step.after) {
            (Some(lost), Some(after)) if is_recent => Some((lost, Condition::IfStill(after))),
            (Some(lost), None) if is_recent || is_named => Some((lost, Condition::IfMissing)),
            _ => Some((left.or(lost)?, Condition::IfFree)),
        }
    }

    /// Such a step is never restored by itself.
    fn is_of_repository(&self, step: &Step) -> bool {
        repository_of(step, self.named).is_some()
    }
}

fn want_old_mode(step: &Step, target: &mut Target) {
    let (Some(before), Some(after)) = (step.before, step.after) else { return };
    let path = &step.place.path;
    match target.get(path).filter(|_| !step.is_folder()) {
        Some(wanted) if !matches!(wanted.condition, Condition::IfFree) => {
            target.want(path, Version { id: wanted.version.id, ..before }, wanted.condition);
        }
        _ => target.want(path, before, Condition::IfStill(after)),
    }
}
