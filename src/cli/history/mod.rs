//! `notioncode log`, `undo` and `restore`

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;

use super::terminal::{diff, local_time, one_line, say, say_json};
use crate::execution::Host;
use crate::store::Store;
use crate::workspace::{ChangeKind, ChangedFile, Cursor, FileDiff, History, LogEntry, Reverted, Run, UndoScope};

const FOLLOW_INTERVAL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
struct Project {
    /// The project's folder [default: the nearest one with a history, at or above the current directory]
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// Show what ran in a project, who approved it and which files it changed
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  notioncode log --follow\n  notioncode log job_0123")]
pub struct Log {
    /// Show this job's diff instead
    job_id: Option<String>,
    /// Keep printing jobs as they start and end
    #[arg(long, short, conflicts_with = "job_id")]
    follow: bool,
    /// How many of the latest jobs to show
    #[arg(long, short = 'n', default_value_t = 200)]
    limit: usize,
    #[command(flatten)]
    project: Project,
}

/// Take back the last change by a file tool, one job, or a whole turn
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  notioncode undo\n  notioncode undo --turn --dry-run")]
pub struct Undo {
    /// The job to take back, which may be an undo or a restore
    job_id: Option<String>,
    /// Take back the job's whole turn
    #[arg(long)]
    turn: bool,
    /// Show the diff and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    project: Project,
}

/// List the checkpoints taken before commands, or bring paths back from one
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  notioncode restore\n  notioncode restore src --checkpoint 12")]
pub struct Restore {
    /// The files and folders to bring back
    paths: Vec<PathBuf>,
    /// The checkpoint to use [default: the newest that holds the paths]
    #[arg(long, value_name = "ID", requires = "paths")]
    checkpoint: Option<i64>,
    /// Show the diff and change nothing
    #[arg(long, requires = "paths")]
    dry_run: bool,
    #[command(flatten)]
    project: Project,
}

impl Project {
    fn history(&self) -> Result<History> {
        let store = Store::open(&super::settings()?.paths.state)?;
        Host::recover(&store)?;
        match &self.root {
            Some(root) => History::open(&store, root),
            None => History::find(&store, &std::env::current_dir()?),
        }
    }

    fn report(&self, history: &History, verb: &str, reverted: &Reverted) -> Result<()> {
        if self.json {
            return Ok(say_json(reverted)?);
        }
        let Some(job_id) = &reverted.job_id else { return show_diffs(&reverted.diffs, "Nothing would change.") };
        say(format!("{verb} {}:", one_line(&reverted.summary)))?;
        show_files(history.root(), &reverted.files)?;
        Ok(say(format!("To take this back: notioncode undo {job_id}"))?)
    }
}

impl Log {
    pub async fn run(self) -> Result<()> {
        let history = self.project.history()?;
        if let Some(job_id) = &self.job_id {
            let diffs = history.diff(job_id.trim())?;
            return if self.project.json {
                Ok(say_json(&diffs)?)
            } else {
                show_diffs(&diffs, "That job changed no file.")
            };
        }
        let mut cursor = Cursor::default();
        loop {
            let entries = history.log(&mut cursor, self.limit)?;
            for entry in &entries {
                if self.project.json { say_json(entry)? } else { show_entry(history.root(), entry)? }
            }
            if !self.follow {
                let quiet = self.project.json || !entries.is_empty();
                return if quiet {
                    Ok(())
                } else {
                    Ok(say(format!("Nothing has run in {}.", one_line(history.root().display())))?)
                };
            }
            tokio::time::sleep(FOLLOW_INTERVAL).await;
        }
    }
}

impl Undo {
    pub fn run(self) -> Result<()> {
        let history = self.project.history()?;
        let scope = if self.turn { UndoScope::Turn } else { UndoScope::Job };
        let reverted = history.undo(self.job_id.as_deref().map(str::trim), scope, run(self.dry_run))?;
        self.project.report(&history, "Undid", &reverted)
    }
}

impl Restore {
    pub fn run(self) -> Result<()> {
        let history = self.project.history()?;
        if !self.paths.is_empty() {
            return self.project.report(
                &history,
                "Restored",
                &history.restore(self.checkpoint, &self.paths, run(self.dry_run))?,
            );
        }
        let checkpoints = history.checkpoints()?;
        if self.project.json {
            return Ok(checkpoints.iter().try_for_each(say_json)?);
        }
        for checkpoint in &checkpoints {
            let (id, time, files) = (checkpoint.id, local_time(checkpoint.time), checkpoint.files);
            let before = one_line(checkpoint.summary.as_ref().unwrap_or(&checkpoint.job.job_id));
            say(format!("{id:>4}  {time}  {files} files, before: {before}"))?;
        }
        let next = if checkpoints.is_empty() {
            "There is no checkpoint yet."
        } else {
            "To bring paths back: notioncode restore PATH"
        };
        Ok(say(next)?)
    }
}

fn run(dry: bool) -> Run {
    if dry { Run::Dry } else { Run::Apply }
}

fn show_entry(root: &Path, LogEntry { entry, files, undone }: &LogEntry) -> Result<()> {
    let approver = entry.approver.as_ref().map(|approver| format!(", approved by {approver}")).unwrap_or_default();
    let (job, undone) = (&entry.job, if *undone { ", undone" } else { "" });
    say(format!("{}  {}  {}  {}{approver}{undone}", local_time(entry.time), job.job_id, job.thread_id, entry.outcome))?;
    say(format!("  {} {}", entry.tool, one_line(&entry.summary)))?;
    show_files(root, files)
}

fn show_files(root: &Path, files: &[ChangedFile]) -> Result<()> {
    let name = |path: &Path| one_line(path.strip_prefix(root).unwrap_or(path).display());
    for file in files {
        let letter = match file.kind {
            ChangeKind::Add => 'A',
            ChangeKind::Update => 'M',
            ChangeKind::Delete => 'D',
            ChangeKind::Move => 'R',
        };
        let source = file.moved_from.as_deref().map(|source| format!("{} -> ", name(source))).unwrap_or_default();
        say(format!("    {letter} {source}{}", name(&file.path)))?;
    }
    Ok(())
}

fn show_diffs(diffs: &[FileDiff], if_none: &str) -> Result<()> {
    if diffs.is_empty() {
        say(if_none)?;
    }
    Ok(diffs.iter().try_for_each(|file| say(diff(&file.patch)))?)
}
