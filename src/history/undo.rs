//! Takes back the last change, a job or a turn.

use std::collections::btree_map::{BTreeMap, Entry};
use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, bail, ensure};
use rusqlite::Params;

use super::journal;
use super::objects::VersionStore;
use super::project::{JobRef, STANDALONE_TURN};
use super::reversal::{History, Reversal, Reverted, Run, changed_since};
use super::step::{Step, same_content};

/// In standalone mode, a pause this long (in microseconds) between jobs stands for the end of a turn.
const QUIET_TIME: i64 = 60_000_000;

#[derive(Clone, Copy, Debug)]
pub enum UndoScope {
    Job,
    /// Every change still in effect from the job's turn.
    Turn,
}

struct Made {
    id: i64,
    job: JobRef,
}

impl History {
    /// Undoes a job or its turn; with no id, that of the last change still in effect. Undos are passed over in that
    /// search, so repeating it walks back through history. Nothing changes if any file has changed since.
    pub fn undo(&self, job_id: Option<&str>, scope: UndoScope, run: Run) -> Result<Reverted> {
        let versions = VersionStore::hold(&self.workspace.store)?;
        let job = job_id.map_or_else(|| self.last_job(), |typed| self.job(typed))?;
        let changes = match scope {
            UndoScope::Job => self.changes("job = ?", [&job.job_id])?,
            UndoScope::Turn if job.turn_id == STANDALONE_TURN => self.changes_of_burst(&job)?,
            UndoScope::Turn => self.changes(
                "env = ? AND thread = ? AND turn = ?",
                [&job.env_id, &job.thread_id, &job.turn_id],
            )?,
        };
        ensure!(
            !changes.is_empty(),
            "nothing to undo for job {}: no file tool wrote anything, or it is already undone or no longer kept; \
             `notioncode restore` brings back what commands changed",
            job.job_id
        );
        let steps =
            reverse(changes.iter().map(|made| self.live_steps(made.id)).collect::<Result<_>>()?)?;
        let summary =
            changes.iter().map(|made| made.job.job_id.as_str()).collect::<Vec<_>>().join(" ");
        let undoes = changes.iter().map(|made| made.id).collect();
        self.revert(
            Reversal { tool: "undo", summary, undoes, steps, objects: &versions.reader()? },
            run,
        )
    }

    fn last_job(&self) -> Result<JobRef> {
        for made in self.changes("undoes = '[]'", [])? {
            if self.live_steps(made.id)?.iter().any(Step::has_effect) {
                return Ok(made.job);
            }
        }
        bail!(
            "nothing to undo in {}; `notioncode restore` brings back what commands changed",
            self.root().display()
        )
    }

    /// Those in effect, newest first.
    fn changes(&self, condition: &str, values: impl Params) -> Result<Vec<Made>> {
        let project = self.workspace.project;
        let query = format!(
            "SELECT * FROM changes WHERE project = {project} AND state = 'done' AND {condition} ORDER BY id DESC"
        );
        self.workspace.store.with(|database| {
            let read =
                |row: &rusqlite::Row| Ok(Made { id: row.get("id")?, job: JobRef::from_row(row)? });
            database.prepare(&query)?.query_map(values, read)?.collect()
        })
    }

    /// The changes of the jobs that one server ran around `job`, with no quiet time between them.
    fn changes_of_burst(&self, job: &JobRef) -> Result<Vec<Made>> {
        let query = "WITH spans AS (SELECT job, instance, env, thread, time, updated FROM jobs WHERE project = ?1
                                    UNION ALL SELECT job, instance, env, thread, time, time FROM changes
                                    WHERE project = ?1)
                     SELECT job, min(time), max(updated) FROM spans
                     WHERE (instance, env, thread) = (SELECT instance, env, thread FROM spans WHERE job = ?2)
                     GROUP BY job ORDER BY 2";
        let spans: Vec<(String, i64, i64)> = self.workspace.store.with(|database| {
            database
                .prepare(query)?
                .query_map((self.workspace.project, &job.job_id), |row| row.try_into())?
                .collect()
        })?;
        let (mut burst_of, mut burst, mut busy_until) = (HashMap::new(), 0, 0);
        for (id, start, end) in spans {
            burst += u32::from(start - busy_until > QUIET_TIME);
            busy_until = end.max(busy_until);
            burst_of.insert(id, burst);
        }
        let wanted = burst_of.get(&job.job_id).context("the job is no longer kept")?;
        let mut changes = self.changes("turn = ?", [STANDALONE_TURN])?;
        changes.retain(|made| burst_of.get(&made.job.job_id) == Some(wanted));
        Ok(changes)
    }

    /// Leaves out the steps in a thread's temporary folder that has since been removed.
    fn live_steps(&self, change: i64) -> Result<Vec<Step>> {
        let mut steps = self.workspace.store.with(|database| journal::steps(database, change))?;
        steps.retain(|step| step.place.base == self.root() || step.place.base.exists());
        Ok(steps)
    }
}

/// One step for each path, from after the newest change to before the oldest.
fn reverse(newest_first: Vec<Vec<Step>>) -> Result<Vec<Step>> {
    let mut merged = BTreeMap::new();
    let mut moves = Vec::new();
    for step in newest_first.into_iter().flatten().filter(Step::has_effect) {
        let mut back = step.reversed();
        match merged.entry((step.place.path.clone(), step.is_folder())) {
            Entry::Vacant(slot) => drop(slot.insert(back)),
            Entry::Occupied(mut slot) => {
                let later: &mut Step = slot.get_mut();
                // Going past a change by someone else, made between two of ours, would lose it.
                if !step.is_folder() && !same_content(later.after, back.before) {
                    return Err(changed_since(&step.place.path));
                }
                back.rebase(later.after);
                later.after = back.after;
            }
        }
        moves.extend(step.moved_from.map(|source| (source, step.place.path)));
    }
    merged.retain(|_, step| step.has_effect());
    // The folder would have to go before the file could come back, and a kill in between would leave neither.
    if let Some((path, _)) =
        merged.keys().find(|(path, folder)| *folder && merged.contains_key(&(path.clone(), false)))
    {
        bail!(
            "this turn put a folder in place of the file {}, so it cannot be undone in one step, and nothing was \
             touched; repeat `notioncode undo` to take its jobs back one at a time",
            path.display()
        );
    }
    // A move that the other changes left standing is taken back as a move.
    let mut deleted: HashSet<_> = merged
        .iter()
        .filter(|(_, step)| step.after.is_none())
        .map(|(key, _)| key.clone())
        .collect();
    for (source, target) in moves {
        if let Some(step) = merged.get_mut(&(source, false)).filter(|step| step.before.is_none())
            && deleted.remove(&(target.clone(), false))
        {
            step.moved_from = Some(target);
        }
    }
    Ok(merged.into_values().collect())
}
