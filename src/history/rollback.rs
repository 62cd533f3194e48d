//! Finds how far an interrupted change got, and makes it all or none.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use nix::fcntl::OFlag;

use super::access::{OpenedFolders, open_as_owner};
use super::check::look;
use super::contents::Contents;
use super::current::{current_metadata, current_version};
use super::error::CommitError;
use super::journal::{self, Pending};
use super::step::{Step, Version, same_content};
use super::writer::Writer;
use crate::fs::ConfinedPath;
use crate::linux::files::open_base;
use crate::store::Store;

/// A kill stops a write between two pages, never inside one.
const PAGE_BYTES: u64 = 4096;

/// How far one step got.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    Untouched,
    Written(Option<Version>),
    /// An overwrite in place stopped part of the way.
    Torn(Version),
    /// A folder or a mode. It does no harm to do it again, either way round.
    Repeatable,
    /// The file, or the folder that held it, should be there and is not.
    Missing,
    /// Someone else has changed the file since.
    Overtaken,
}

pub(super) struct Interrupted<'a> {
    store: &'a Store,
    pending: &'a Pending,
    contents: Contents<'a>,
    opened: OpenedFolders,
    progress: Vec<Progress>,
}

impl<'a> Interrupted<'a> {
    /// Fails if the files cannot be reached, since nothing can be told then. Otherwise it also
    /// removes the staged files, which frees their space for a rollback.
    pub fn survey(store: &'a Store, pending: &'a Pending) -> Result<Self, CommitError> {
        let steps = &pending.steps;
        check_bases(store, steps)?;
        let opened = OpenedFolders::for_steps(steps);
        let contents = Contents::hold(store)?;
        clean_up(pending, &contents)?;
        let overtaken = overtaken_paths(store, pending.id)?;
        let folders = steps.iter().filter(|step| step.is_folder());
        let folders: HashSet<_> = folders.map(|step| step.place.path.as_path()).collect();
        let mut progress = Vec::new();
        for step in steps {
            progress.push(if overtaken.contains(&step.place.path) {
                Progress::Overtaken
            } else {
                look(&step.place, |_| progress_of(step, &folders, &contents))?
            });
        }
        Ok(Self { store, pending, contents, opened, progress })
    }

    /// Finishes a change whose files are all written, since someone may have built on it by now.
    /// Any other is rolled back.
    pub fn settle(self) -> Result<(), CommitError> {
        let any = |wanted: fn(&Progress) -> bool| self.progress.iter().any(wanted);
        let is_begun = any(|state| matches!(state, Progress::Written(_)));
        let is_unfinished = any(|state| matches!(state, Progress::Untouched | Progress::Torn(_)));
        if let Some(path) = self.absent_path() {
            return Err(CommitError::Unreachable(path.to_owned()));
        }
        if is_unfinished || !is_begun {
            return self.roll_back();
        }
        let Self { store, pending, .. } = self;
        self.write(|step, progress| (progress == Progress::Repeatable).then(|| step.clone()))?;
        Ok(journal::finish(store, pending.id)?)
    }

    pub fn roll_back(self) -> Result<(), CommitError> {
        let Self { store, pending, .. } = self;
        self.write(|step, progress| match progress {
            Progress::Written(current) => Some(Step { before: current, ..step.reversed() }),
            Progress::Torn(current) => Some(Step { before: Some(current), ..step.reversed() }),
            Progress::Repeatable => Some(step.reversed()),
            _ => None,
        })?;
        // The files are back. If a full disk keeps the row, a later recovery drops it.
        if let Err(error) = journal::forget(store, pending.id) {
            tracing::warn!("{error:#}");
        }
        Ok(())
    }

    /// What is gone, if none of the files is there in either version. So it looks when the disk
    /// is not mounted, and an absent file then says nothing of how far its step got.
    fn absent_path(&self) -> Option<&Path> {
        let mut steps = self.pending.steps.iter().zip(&self.progress);
        let is_there = |(step, progress): (&Step, &Progress)| match progress {
            Progress::Untouched => step.before.is_some(),
            Progress::Written(current) => current.is_some(),
            other => matches!(other, Progress::Torn(_)),
        };
        if steps.clone().any(is_there) {
            return None;
        }
        if let Some((step, _)) = steps.find(|(_, progress)| **progress == Progress::Missing) {
            return Some(&step.place.path);
        }
        let base = &self.pending.steps.first()?.place.base;
        base.read_dir().is_ok_and(|mut entries| entries.next().is_none()).then_some(base)
    }

    /// Writes what `choose` makes of each step.
    fn write(self, choose: impl Fn(&Step, Progress) -> Option<Step>) -> Result<(), CommitError> {
        let mut steps = Vec::new();
        for (step, progress) in self.pending.steps.iter().zip(&self.progress) {
            // One with nothing to do keeps its position, which names the staged files.
            let idle = || Step::new(step.place.clone(), None, None);
            steps.push(choose(step, *progress).unwrap_or_else(idle));
        }
        self.opened.add_closing_steps(&mut steps);
        Writer::new(&steps, rollback_token(self.pending), &self.contents).run()?;
        self.opened.forget();
        Ok(())
    }
}

fn rollback_token(pending: &Pending) -> i64 {
    !pending.time
}

/// A thread's temporary folder is in the state directory, and goes with its server.
fn check_bases(store: &Store, steps: &[Step]) -> Result<(), CommitError> {
    let state = crate::fs::resolve(store.dir());
    let bases: HashSet<_> = steps.iter().map(|step| &step.place.base).collect();
    match bases.into_iter().find(|base| !base.starts_with(&state) && open_base(base).is_err()) {
        Some(base) => Err(CommitError::Unreachable(base.clone())),
        None => Ok(()),
    }
}

/// Of the change, and of a rollback that was itself killed.
fn clean_up(pending: &Pending, contents: &Contents) -> Result<(), CommitError> {
    let reversed: Vec<_> = pending.steps.iter().map(Step::reversed).collect();
    for (steps, token) in [(&reversed, rollback_token(pending)), (&pending.steps, pending.time)] {
        let writer = Writer::new(steps, token, contents);
        for (position, step) in steps.iter().enumerate().filter(|(_, step)| !step.is_folder()) {
            look(&step.place, |_| writer.staged(position).clean_up())?;
        }
    }
    Ok(())
}

/// The change's paths that a later change has written.
fn overtaken_paths(store: &Store, change: i64) -> anyhow::Result<HashSet<PathBuf>> {
    let query = "SELECT path FROM steps AS own WHERE change = ?1 AND EXISTS (
                     SELECT 1 FROM steps JOIN changes ON id = change
                     WHERE path = own.path AND id > ?1 AND state != 'pending')";
    let read = |row: &rusqlite::Row| Ok(OsString::from_vec(row.get(0)?).into());
    store.with(|database| database.prepare(query)?.query_map([change], read)?.collect())
}

/// `folders` are those that the change makes, removes or opens.
fn progress_of(step: &Step, folders: &HashSet<&Path>, contents: &Contents) -> io::Result<Progress> {
    if step.is_folder() || same_content(step.before, step.after) {
        return Ok(Progress::Repeatable);
    }
    let current = match current_version(&step.place) {
        Err(error) if error.kind() == ErrorKind::InvalidFilename => None,
        found => found?.filter(|version| !version.is_folder()),
    };
    if current.is_none() && is_missing(step, folders)? {
        return Ok(Progress::Missing);
    }
    if same_content(current, step.after) {
        return Ok(Progress::Written(current));
    }
    if same_content(current, step.before) {
        return Ok(Progress::Untouched);
    }
    let (Some(current), Some(old), Some(new)) = (current, step.before, step.after) else {
        return Ok(Progress::Overtaken);
    };
    let is_torn = |old: Version, new: Version| -> anyhow::Result<bool> {
        let file = open_as_owner(&step.place, OFlag::O_RDONLY)?;
        Ok(is_torn(&file, &contents.open(&old.id)?, &contents.open(&new.id)?)?)
    };
    // The second way round is a rollback that was itself killed.
    if current.is_file()
        && (is_torn(old, new).unwrap_or(false) || is_torn(new, old).unwrap_or(false))
    {
        return Ok(Progress::Torn(current));
    }
    Ok(Progress::Overtaken)
}

/// Whether neither version of the step explains that nothing is at its path.
fn is_missing(step: &Step, folders: &HashSet<&Path>) -> io::Result<bool> {
    if step.before.is_some() && step.after.is_some() {
        return Ok(true);
    }
    let is_lasting = |parent: &ConfinedPath| !folders.contains(parent.path.as_path());
    match step.place.parents().find(is_lasting) {
        Some(parent) => Ok(current_metadata(&parent)?.is_none()),
        None => Ok(false),
    }
}

/// Whether `current` is the first pages, or all, of `new`, followed by the rest of `old`.
fn is_torn(current: &File, old: &File, new: &File) -> io::Result<bool> {
    let mut is_in_new = true;
    let mut has_new = false;
    loop {
        let [page, old_page, new_page] = [next_page(current)?, next_page(old)?, next_page(new)?];
        // The last page of `new` covers only the start of that page of `old`.
        let uncovered = old_page.get(new_page.len()..).unwrap_or_default();
        is_in_new &= !new_page.is_empty() && page == [&new_page, uncovered].concat();
        has_new |= is_in_new;
        if !is_in_new && page != old_page {
            return Ok(false);
        }
        if page.is_empty() {
            return Ok(has_new);
        }
    }
}

fn next_page(file: &File) -> io::Result<Vec<u8>> {
    let mut page = Vec::with_capacity(PAGE_BYTES as usize);
    file.take(PAGE_BYTES).read_to_end(&mut page)?;
    Ok(page)
}
