//! Finds the later work that an undo would overwrite, and says what to do about it.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use rusqlite::OptionalExtension;

use super::access::OpenedFolders;
use super::check::{Author, Check, look};
use super::contents::Contents;
use super::current::current_version;
use super::error::CommitError;
use super::git_path::GitPath;
use super::git_remark::brief_list;
use super::net::{Net, interrupted};
use super::operator::History;
use super::project::path_bytes;
use super::selection::{IN_EFFECT, Made, jobs_newest_first};
use super::step::Step;

/// Of the conflicting files, so many are traced to the jobs that changed them.
const MAX_TRACED: usize = 100;
const MAX_SUMMARY_BYTES: usize = 60;

/// The steps that take `net` back. Git's bookkeeping that has changed since is left as it is,
/// unless its repository comes or goes as a whole.
pub(super) fn steps_back(net: &Net, contents: &Contents) -> Result<Vec<Step>> {
    let all = net.reversed();
    let changed_between = interrupted(&all);
    let heads = all.iter().filter(|step| step.place.path.ends_with("HEAD"));
    let folders_of = |lacks: fn(&Step) -> bool| -> HashSet<PathBuf> {
        let heads = heads.clone().filter(|step| lacks(step));
        heads.filter_map(|step| step.place.path.parent()).map(Path::to_owned).collect()
    };
    let coming = folders_of(|step| step.before.is_none());
    let going = folders_of(|step| step.after.is_none());
    let mut steps: Vec<Step> = Vec::new();
    for step in all {
        let owner = GitPath::of(&step.place).and_then(|path| path.bookkeeper());
        let Some(owner) = owner.filter(|owner| !step.is_folder() && !coming.contains(owner)) else {
            steps.push(step);
            continue;
        };
        if going.contains(&owner) {
            let is_repeated = steps.last().is_some_and(|last| last.place.path == step.place.path);
            let current = look(&step.place, current_version)?.filter(|_| !is_repeated);
            steps.extend(current.map(|found| Step::new(step.place, Some(found), None)));
        } else if !changed_between.contains(&step.place.path) && !is_conflict(&step, contents) {
            steps.push(step);
        }
    }
    Ok(steps)
}

fn is_conflict(step: &Step, contents: &Contents) -> bool {
    let check = Check { author: Author::Operator, contents, opened: &OpenedFolders::default() };
    // A folder in the way may be one that other steps remove.
    !step.is_folder()
        && !step.place.path.is_dir()
        && matches!(
            check.run(vec![step.clone()]),
            Err(CommitError::Moved(path)) if path == step.place.path
        )
}

impl History {
    /// Why `changes` cannot be undone by these steps. `first` is a path that is known to conflict.
    pub(super) fn refusal(
        &self,
        changes: &[Made],
        steps: &[Step],
        first: &Path,
        contents: &Contents,
    ) -> Result<anyhow::Error> {
        let changed = steps.iter().filter(|step| is_conflict(step, contents));
        let mut paths = vec![first.to_owned()];
        paths.extend(interrupted(steps));
        paths.extend(changed.map(|step| step.place.path.clone()));
        let mut seen = HashSet::new();
        paths.retain(|path| seen.insert(path.clone()));

        let jobs = jobs_newest_first(changes);
        let tried = match jobs.as_slice() {
            [only] => self.title(only)?,
            all => brief_list(all.iter().map(|made| made.job.job_id.clone()).collect()),
        };
        let others = match &paths[1..] {
            [] => String::new(),
            [one] => format!(", as has {}", self.short(one)),
            more => {
                let names = more.iter().map(|path| self.short(path)).collect();
                format!(", as have {}", brief_list(names))
            }
        };
        let advice = self.advice(changes, steps, &paths)?.join("; ");
        let first = self.short(first);
        Ok(anyhow!(
            "cannot undo {tried}: {first} has changed since{others}, so nothing was touched; \
             {advice}"
        ))
    }

    fn advice(&self, changes: &[Made], steps: &[Step], paths: &[PathBuf]) -> Result<Vec<String>> {
        let jobs = jobs_newest_first(changes);
        let start = changes.first().map_or(0, |made| made.id);
        let condition =
            format!("{IN_EFFECT} AND id >= ? AND id IN (SELECT change FROM steps WHERE path = ?)");
        let mut writers = Vec::new();
        for path in paths.iter().take(MAX_TRACED) {
            writers.extend(self.changes(&condition, (start, path_bytes(path)))?);
        }
        let is_among = |made: &Made, all: &[Made]| all.iter().any(|other| other.job == made.job);
        let mut later = jobs_newest_first(&writers);
        later.retain(|made| !is_among(made, changes));

        let mut advice = Vec::new();
        let oldest = jobs.iter().chain(&later).min_by_key(|made| made.order());
        if let Some(oldest) = oldest.filter(|_| !later.is_empty()) {
            let names = brief_list(later.iter().map(|made| made.job.job_id.clone()).collect());
            advice.push(format!(
                "{names} wrote there later, and `notioncode undo --since {}` takes back that too",
                oldest.job.job_id
            ));
        } else {
            advice.push("if a running process writes there, stop it first".to_owned());
        }
        let clear = jobs.iter().find(|made| !is_among(made, &writers));
        if let Some(made) = clear.filter(|_| jobs.len() > 1) {
            advice.push(format!("`notioncode undo {}` takes back one job alone", made.job.job_id));
        }
        let is_restorable = |step: &&Step| {
            step.changes_file() && step.after.is_some() && GitPath::of(&step.place).is_none()
        };
        let restorable = || steps.iter().filter(is_restorable);
        let example = restorable().find(|step| step.place.path == paths[0]);
        if let Some(step) = example.or_else(|| restorable().next()) {
            advice.push(format!(
                "`notioncode restore {} --checkpoint {}` brings back one file, over any later edit",
                self.short(&step.place.path),
                self.point_offset()? + start
            ));
        } else if let Some(made) = jobs.first() {
            advice.push(format!("`notioncode log {}` shows what it did", made.job.job_id));
        }
        Ok(advice)
    }

    /// The job's id, and what it ran while the record has that.
    fn title(&self, made: &Made) -> Result<String> {
        let id = &made.job.job_id;
        let query = "SELECT tool || ' ' || summary FROM jobs WHERE job = ?";
        let store = &self.workspace.store;
        let ran: Option<String> =
            store.with(|database| database.query_row(query, [id], |row| row.get(0)).optional())?;
        let Some(ran) = ran else { return Ok(id.clone()) };
        let start = &ran[..ran.floor_char_boundary(MAX_SUMMARY_BYTES)];
        Ok(format!("{id} ({})", start.replace(char::is_control, " ")))
    }

    fn short(&self, path: &Path) -> String {
        let name = path.strip_prefix(self.root()).unwrap_or(path);
        name.display().to_string().replace(char::is_control, "?")
    }
}
