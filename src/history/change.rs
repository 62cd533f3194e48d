//! A file tool's result: checked, shown, then committed.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use bytes::Bytes;
use nix::fcntl::AtFlags;
use nix::unistd::{AccessFlags, faccessat};

use super::access::OpenedFolders;
use super::check::{Author, Check};
use super::command::{await_stored, other_names_of};
use super::contents::Contents;
use super::diff::{FileDiff, diff_steps};
use super::error::CommitError;
use super::found::{Found, check_size, metadata_at};
use super::limits::CHANGE_LIMITS;
use super::lock::Lock;
use super::objects::{ObjectId, object_id};
use super::project::{JobRef, Workspace};
use super::staged::draft;
use super::step::{Step, Version, paths_of};
use super::transaction::Transaction;
use super::writer::default_permissions;
use crate::fs::{ConfinedPath, Repository, Stamp};
use crate::protected::Protected;

/// Each holds a descriptor for as long as the change waits for its approval.
const MAX_DRAFTS: usize = 4;

/// Hashing this much takes far longer than starting an OS thread.
const HASHED_ASIDE_BYTES: usize = 1 << 20;

/// One file as a worker wants it. Nothing in it is trusted.
#[derive(Debug, Default)]
pub struct FileChange {
    /// Absolute, with symbolic links resolved, except a last one that is itself to be deleted.
    pub path: PathBuf,
    /// The [`content_id`] of what the tool saw. `None` if there must be no file.
    pub base: Option<String>,
    /// How many of the base's bytes stay at its start and at its end, round `bytes`.
    pub kept: [usize; 2],
    /// `None` deletes the file.
    pub bytes: Option<Bytes>,
    /// For a new file that is not moved. By default 0666, less the umask.
    pub mode: Option<u32>,
    /// On the new file of a move. The deletion of the source is another entry.
    pub moved_from: Option<PathBuf>,
}

/// A change that was valid when it was prepared.
#[derive(Debug, Default)]
pub struct Change {
    steps: Vec<Step>,
    contents: HashMap<ObjectId, Bytes>,
    versions: HashMap<PathBuf, [String; 2]>,
    drafts: HashMap<PathBuf, File>,
    diffs: Vec<FileDiff>,
    protected: bool,
}

/// How workers and threads name a file's content. It is the id of its saved version, in hex.
pub fn content_id(bytes: &[u8]) -> String {
    hex::encode(object_id(bytes))
}

impl Workspace {
    /// Changes nothing. The folders in `also_writable` must have their symbolic links resolved.
    pub fn prepare(
        &self,
        changes: Vec<FileChange>,
        also_writable: &[PathBuf],
    ) -> Result<Change, CommitError> {
        check_count(&changes)?;
        let mut change = Change::default();
        let mut paths = HashSet::new();
        let mut rewritten = HashSet::new();
        let mut old_bytes = 0;
        let mut new_bytes = 0;
        for file in changes {
            let bases = [&self.root].into_iter().chain(also_writable);
            let place = ConfinedPath::beneath(bases, &file.path)
                .map_err(|reason| CommitError::refused(&file.path, reason))?;
            let sent = file.bytes.as_ref().map_or(0, Bytes::len);
            let length = file.kept.into_iter().fold(sent, usize::saturating_add);
            check_size(&place.path, length)?;
            let found = Found::at(&place)?;
            let mut is_first = paths.insert(place.path.clone());
            if let (Some(found), Some(_)) = (&found, &file.bytes) {
                is_first &= rewritten.insert((found.metadata.dev(), found.metadata.ino()));
            }
            if !is_first {
                let reason = "is changed twice; name each file once";
                return Err(CommitError::refused(&place.path, reason));
            }
            old_bytes += found.as_ref().map_or(0, |found| found.bytes.len());
            new_bytes += length;
            check_total(old_bytes.max(new_bytes))?;
            change.add(place, file, found)?;
        }
        if let Some(path) = paths
            .iter()
            .flat_map(|path| path.ancestors().skip(1))
            .find(|path| paths.contains(*path))
        {
            return Err(CommitError::refused(path, "is used both as a file and as a folder"));
        }
        change.carry_modes_of_moves()?;
        change.protected = self.is_protected(&change.paths());
        change.diffs = diff_steps(&change.steps, |version| &change.contents[&version.id]);
        Ok(change)
    }

    fn is_protected(&self, paths: &[PathBuf]) -> bool {
        let home = std::env::home_dir().unwrap_or_default();
        let git_directory = Repository::find(&self.root, &home).map(|found| found.common);
        Protected::new(&self.root, git_directory.as_deref()).tool_change(paths)
    }

    /// Checks the bases again, records the change and writes all of it or none.
    pub fn commit(&self, change: &Change, lock: &Lock, job: &JobRef) -> Result<(), CommitError> {
        if !lock.covers(&change.paths()) {
            return Err(CommitError::Refused(
                "the change touches a file that was not locked for it".to_owned(),
            ));
        }
        change.steps.iter().try_for_each(|step| check_writable(&step.place))?;
        // So that the rows are in the order of what happened.
        if let Err(error) = await_stored(&self.store, self.project) {
            tracing::warn!("{error:#}");
        }
        let contents = &Contents::hold(&self.store)?.with_memory(&change.contents);
        let check = Check { author: Author::Tool, contents, opened: &OpenedFolders::default() };
        let steps = check.run(self.with_other_names(&change.steps))?;
        let detached = linked_elsewhere(&steps);
        Transaction { job, undoes: &[], steps, detached, drafts: &change.drafts, contents }
            .run(self)
    }

    /// A write reaches every name of a file, and an undo must reach them once they are parted.
    fn with_other_names(&self, steps: &[Step]) -> Vec<Step> {
        let by_path: HashMap<_, _> = steps.iter().map(|step| (&step.place.path, step)).collect();
        let rewrites = steps.iter().filter(|step| step.before.and(step.after).is_some());
        let rewritten: Vec<_> = rewrites.map(|step| step.place.path.clone()).collect();
        let mut all = steps.to_vec();
        for (path, other) in other_names_of(self, &rewritten) {
            if !by_path.contains_key(&other) {
                let place = ConfinedPath { base: self.root.clone(), path: other };
                all.push(Step { place, ..by_path[&path].clone() });
            }
        }
        all
    }
}

/// The rewritten files that have a name with no step, which an overwrite would change too.
fn linked_elsewhere(steps: &[Step]) -> HashSet<PathBuf> {
    let mut files: HashMap<_, Vec<_>> = HashMap::new();
    for step in steps.iter().filter(|step| step.before.and(step.after).is_some()) {
        if let Ok(Some(found)) = step.place.metadata() {
            let names = files.entry((found.dev(), found.ino(), found.nlink())).or_default();
            names.push(step.place.path.clone());
        }
    }
    files.retain(|(.., link_count), names| (names.len() as u64) < *link_count);
    files.into_values().flatten().collect()
}

impl Change {
    pub fn paths(&self) -> Vec<PathBuf> {
        paths_of(&self.steps)
    }

    /// One for each file; a move has one for both of its paths.
    pub fn diffs(&self) -> &[FileDiff] {
        &self.diffs
    }

    /// Whether it touches a protected path.
    pub fn protected(&self) -> bool {
        self.protected
    }

    /// The file as it was found, if at all: its [`content_id`] and `stat:<size>:<mtime in ns>`.
    pub fn versions(&self, path: &Path) -> Option<[String; 2]> {
        self.versions.get(path).cloned()
    }

    /// Each file that stays, with the [`content_id`] and the bytes that it will have.
    pub fn results(&self) -> impl Iterator<Item = (&PathBuf, String, &Bytes)> {
        self.steps.iter().filter_map(|step| {
            let id = step.after?.id;
            Some((&step.place.path, hex::encode(id), &self.contents[&id]))
        })
    }

    fn add(
        &mut self,
        place: ConfinedPath,
        file: FileChange,
        found: Option<Found>,
    ) -> Result<(), CommitError> {
        if file.bytes.is_some() && found.as_ref().is_some_and(|found| found.metadata.is_symlink()) {
            return Err(CommitError::refused(
                &place.path,
                "is a symbolic link; change the file that it points to",
            ));
        }
        let old = found.as_ref().map(|found| found.bytes.as_slice()).unwrap_or_default();
        let splice = || file.bytes.clone().map(|bytes| spliced(old, file.kept, bytes, &place));
        let (id, result) = hash_during(old, splice);
        let before = found.as_ref().map(|found| Version { mode: found.metadata.mode(), id });
        if before.map(|_| hex::encode(id)) != file.base {
            return Err(CommitError::Moved(place.path));
        }
        if found.is_none() && file.bytes.is_none() {
            return Err(CommitError::refused(
                &place.path,
                "cannot be deleted, because it does not exist",
            ));
        }
        check_writable(&place)?;
        if let Some(Found { bytes, metadata }) = found {
            let Stamp { size, modified, .. } = Stamp::of(&metadata);
            let versions = [hex::encode(id), format!("stat:{size}:{modified}")];
            self.versions.insert(place.path.clone(), versions);
            self.contents.insert(id, bytes.into());
        }
        let after = result.transpose()?.map(|bytes| {
            // Without one, the content is written when it is staged.
            let has_room = self.drafts.len() < MAX_DRAFTS;
            let (id, draft) = hash_during(&bytes, || has_room.then(|| draft(&place, &bytes)));
            if let Some(Ok(draft)) = draft {
                self.drafts.insert(place.path.clone(), draft);
            }
            let fresh =
                libc::S_IFREG | file.mode.map_or(default_permissions(0o666), |mode| mode & 0o777);
            let version = Version { mode: before.map_or(fresh, |before| before.mode), id };
            self.contents.insert(version.id, bytes);
            version
        });
        self.steps.push(Step { place, moved_from: file.moved_from, before, after });
        Ok(())
    }

    fn carry_modes_of_moves(&mut self) -> Result<(), CommitError> {
        let deletions = self.steps.iter().filter(|step| step.after.is_none());
        let mut deleted: HashMap<_, _> =
            deletions.map(|step| (step.place.path.clone(), step.before)).collect();
        for step in &mut self.steps {
            let Some(source) = &step.moved_from else { continue };
            let (Some(old), None, Some(new)) =
                (deleted.remove(source).flatten(), step.before, &mut step.after)
            else {
                let reason = format!(
                    "can only be moved to a new file, once, and not to {}",
                    step.place.path.display()
                );
                return Err(CommitError::refused(source, reason));
            };
            if old.is_file() {
                new.mode = old.mode;
            }
        }
        Ok(())
    }
}

/// The id of `bytes`, and the outcome of `work`.
fn hash_during<T>(bytes: &[u8], work: impl FnOnce() -> T) -> (ObjectId, T) {
    std::thread::scope(|scope| {
        let start = || std::thread::Builder::new().spawn_scoped(scope, || object_id(bytes)).ok();
        let aside = (bytes.len() >= HASHED_ASIDE_BYTES).then(start).flatten();
        let outcome = work();
        let id = aside.and_then(|hashing| hashing.join().ok());
        (id.unwrap_or_else(|| object_id(bytes)), outcome)
    })
}

fn spliced(
    old: &[u8],
    [start, end]: [usize; 2],
    middle: Bytes,
    place: &ConfinedPath,
) -> Result<Bytes, CommitError> {
    match start + end {
        0 => Ok(middle),
        kept if kept > old.len() => {
            Err(CommitError::refused(&place.path, "is shorter than what the tool keeps of it"))
        }
        _ => Ok([&old[..start], &middle, &old[old.len() - end..]].concat().into()),
    }
}

/// A move counts once, as it does in a patch.
fn check_count(changes: &[FileChange]) -> Result<(), CommitError> {
    let limit = CHANGE_LIMITS.files;
    let moves = changes.iter().filter(|file| file.moved_from.is_some()).count();
    if changes.len() - moves.min(limit) > limit {
        let message = format!("a change may touch at most {limit} files; split it");
        return Err(CommitError::Refused(message));
    }
    Ok(())
}

fn check_total(bytes: usize) -> Result<(), CommitError> {
    if bytes > CHANGE_LIMITS.total_bytes {
        let limit = CHANGE_LIMITS.total_bytes >> 20;
        let message = format!("a change may hold at most {limit} MiB; split it");
        return Err(CommitError::Refused(message));
    }
    Ok(())
}

/// A rename would replace a read-only file without complaint, and the superuser may write to any.
fn check_writable(place: &ConfinedPath) -> Result<(), CommitError> {
    let Some(metadata) = metadata_at(place)?.filter(|metadata| metadata.is_file()) else {
        return Ok(());
    };
    let parent = place.open_parent().map_err(|error| CommitError::io(&place.path, error))?;
    if metadata.permissions().readonly()
        || faccessat(parent, place.name(), AccessFlags::W_OK, AtFlags::empty()).is_err()
    {
        return Err(CommitError::refused(
            &place.path,
            "is read-only; make it writable first if it should change",
        ));
    }
    Ok(())
}
