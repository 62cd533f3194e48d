//! What the commands on a project's history share.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use secrecy::ExposeSecret;

use crate::auth::Bearer;
use crate::cli::terminal::{diff, one_line, say};
use crate::history::{ChangeKind, ChangedFile, FileDiff, History, Reverted, Run};
use crate::notion::Account;
use crate::store::Store;
use crate::thread::Services;

#[derive(clap::Args)]
pub struct Project {
    /// The project's folder [default: the nearest one with a history, at or above the current directory]
    #[arg(long, value_name = "DIR")]
    pub root: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

impl Project {
    pub fn history(&self) -> Result<History> {
        let store = Store::open(&crate::cli::flags::settings()?.paths.state)?;
        Services::recover(&store)?;
        match &self.root {
            Some(root) => History::open(&store, root),
            None => History::find(
                &store,
                &std::env::current_dir()
                    .context("the current directory is gone; name the project with `--root`")?,
            ),
        }
    }
}

pub fn report(history: &History, verb: &str, reverted: &Reverted) -> Result<()> {
    let Some(job_id) = &reverted.job_id else {
        return show_diffs(&reverted.diffs, "Nothing would change.");
    };
    say(format!("{verb} {}:", one_line(&reverted.summary)))?;
    show_files(history.root(), &reverted.files)?;
    Ok(say(format!("To take this back: notioncode undo {job_id}"))?)
}

/// Hides our tokens, which a tool may have written into a file.
pub fn redact(diffs: &mut [FileDiff]) -> Result<()> {
    if diffs.is_empty() {
        return Ok(());
    }
    let settings = crate::cli::flags::settings()?;
    let credential =
        Account::load(&settings.notion).map(|account| account.credential.secret().clone());
    let secrets: Vec<_> = Bearer::existing(&settings)?.into_iter().chain(credential).collect();
    for secret in
        secrets.iter().map(ExposeSecret::<str>::expose_secret).filter(|secret| !secret.is_empty())
    {
        diffs.iter_mut().for_each(|file| file.patch = file.patch.replace(secret, "[secret]"));
    }
    Ok(())
}

pub fn run(dry: bool) -> Run {
    if dry { Run::Dry } else { Run::Apply }
}

pub fn show_files(root: &Path, files: &[ChangedFile]) -> Result<()> {
    let name = |path: &Path| one_line(path.strip_prefix(root).unwrap_or(path).display());
    for file in files {
        let letter = match file.kind {
            ChangeKind::Add => 'A',
            ChangeKind::Update => 'M',
            ChangeKind::Delete => 'D',
            ChangeKind::Move => 'R',
        };
        let source = file
            .moved_from
            .as_deref()
            .map(|source| format!("{} -> ", name(source)))
            .unwrap_or_default();
        say(format!("    {letter} {source}{}", name(&file.path)))?;
    }
    Ok(())
}

pub fn show_diffs(diffs: &[FileDiff], if_none: &str) -> Result<()> {
    if diffs.is_empty() {
        say(if_none)?;
    }
    Ok(diffs.iter().try_for_each(|file| say(diff(&file.patch)))?)
}
