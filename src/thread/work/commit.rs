//! Judges a change that a file tool has computed, and commits it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use bytes::Bytes;
use serde_json::{Value, json};

use super::approval::Approval;
use super::context::{Belongings, JobContext, WorkerCall, stopped};
use crate::fs::read_entry;
use crate::history::{CHANGE_LIMITS, Change, CommitError, FileChange, FileDiff, Lock, content_id};
use crate::linux::files::open_base;
use crate::sandbox::ProcessTree;
use crate::tasks::blocking;
use crate::thread::claim::Claim;
use crate::thread::job::{Job, PermissionRequest};
use crate::tools::clip;
use crate::worker::protocol::{Commit, ProposedFile};

/// Under the lock only a program outside notioncode can move a base, and one that keeps doing so
/// always will.
const MAX_COMPUTATIONS: u32 = 4;
const BOM: &[u8] = "\u{feff}".as_bytes();
/// Past this many files, each diff gets no smaller a share of the reply.
const MOST_SHARES: usize = 64;

/// A job's commits so far.
#[derive(Debug, Default)]
pub struct Commits {
    /// The files that it has written.
    pub saved: Vec<PathBuf>,
    /// Those of them that start with a BOM, which some formatters strip.
    with_bom: Vec<PathBuf>,
    computations: u32,
    /// What was approved before a base moved.
    approval: Option<Approval>,
    /// Held while the tool computes again, and while a formatter runs.
    lock: Option<Lock>,
}

/// What the blocking part of a commit works with.
struct Disk {
    thread: Arc<Belongings>,
    claim: Arc<Claim>,
    job: Arc<Job>,
    worker: Arc<ProcessTree>,
    lock: Option<Lock>,
}

/// A change that was valid a moment ago.
struct Checked {
    change: Change,
    /// The files that have changed since the thread read them, so that it does not know the result.
    unknown: Vec<PathBuf>,
}

struct Written {
    diffs: Value,
    with_bom: Vec<PathBuf>,
}

enum Attempt {
    Written(Written),
    NeedsApproval { checked: Box<Checked>, metadata: Value },
}

impl Commits {
    /// Answers with the diffs, or with `null` to have the tool computed again.
    pub async fn commit(
        &mut self,
        call: &mut WorkerCall<'_>,
        commit: Commit,
        contents: Bytes,
    ) -> Result<Value> {
        ensure!(self.saved.is_empty(), "a job commits only once");
        let Commit { files, patterns, ask, overwrite } = commit;
        let paths: Vec<_> = files.iter().map(|file| file.path.clone()).collect();
        let confinement = &call.posting.confinement;
        let private = &confinement.settings.private;
        if let Some(path) =
            paths.iter().find(|path| private.iter().any(|ours| path.starts_with(ours)))
        {
            bail!("{} is one of notioncode's own files, which no grant covers.", path.display());
        }
        let writable = confinement.writable_beside_root(&*call.context.thread.outfit.home().await?);
        let changes = file_changes(files, contents)?;
        if !ask {
            self.take_lock(call, &paths).await?;
        }
        let approval = self.approval.clone();
        let attempt = self.on_disk(call, move |disk| {
            let checked = disk.check(changes, &writable, overwrite)?;
            if let Some(approval) = approval {
                if let Some(path) = approval.first_difference(&checked.approval()) {
                    return Err(CommitError::Refused(stale(&path)));
                }
            } else if ask || checked.change.protected() {
                let metadata = request_metadata(&checked.change);
                return Ok(Attempt::NeedsApproval { checked: Box::new(checked), metadata });
            }
            Ok(Attempt::Written(disk.write(checked)?))
        });
        let Written { diffs, with_bom } = match attempt.await {
            Ok(Attempt::Written(written)) => written,
            Ok(Attempt::NeedsApproval { checked, metadata }) => {
                self.lock = None;
                let request = PermissionRequest::new("edit", patterns, metadata);
                let is_protected = checked.change.protected();
                let asking = async |context: &mut JobContext| {
                    if is_protected {
                        context.ask_person(request).await
                    } else {
                        context.ask(request).await
                    }
                };
                call.unless_lost(asking).await??;
                self.approval = Some(checked.approval());
                self.take_lock(call, &paths).await?;
                match self.on_disk(call, move |disk| disk.write(*checked)).await {
                    Err(CommitError::Moved(path)) if overwrite => bail!(stale(&path)),
                    Err(CommitError::Moved(path)) => {
                        return self.compute_again(call, &paths, path).await;
                    }
                    outcome => outcome?,
                }
            }
            Err(CommitError::Moved(path)) => return self.compute_again(call, &paths, path).await,
            Err(error) => return Err(error.into()),
        };
        self.saved = paths;
        self.with_bom = with_bom;
        // A formatter rewrites the whole file, so no other change may land until it has finished.
        if call.posting.orders.formatter == false {
            self.lock = None;
        }
        Ok(diffs)
    }

    /// A formatter may have rewritten what this job committed, and the thread knows the result.
    pub async fn note_formatting(&mut self, call: &mut WorkerCall<'_>) {
        let paths = self.saved.clone();
        let with_bom = std::mem::take(&mut self.with_bom);
        let finish = move |disk: &Disk| {
            paths.iter().try_for_each(|path| disk.take_formatted(path, with_bom.contains(path)))
        };
        if let Err(error) = self.on_disk(call, finish).await {
            let note = format!("The change is saved, but its formatter removed the BOM: {error}");
            call.context.notes.push(note);
        }
        self.lock = None;
    }

    async fn compute_again(
        &mut self,
        call: &WorkerCall<'_>,
        paths: &[PathBuf],
        moved: PathBuf,
    ) -> Result<Value> {
        self.computations += 1;
        ensure!(
            self.computations < MAX_COMPUTATIONS,
            "Refused as stale: another program keeps changing {}. Stop it, then try again.",
            moved.display()
        );
        self.take_lock(call, paths).await?;
        Ok(Value::Null)
    }

    async fn take_lock(&mut self, call: &WorkerCall<'_>, paths: &[PathBuf]) -> Result<()> {
        if !self.lock.as_ref().is_some_and(|held| held.covers(paths)) {
            self.lock = None;
            let lock = call.unless_stopped(call.context.claim.workspace.lock(paths)).await??;
            self.lock = Some(lock);
        }
        Ok(())
    }

    async fn on_disk<T: Send + 'static>(
        &mut self,
        call: &WorkerCall<'_>,
        work: impl FnOnce(&Disk) -> T + Send + 'static,
    ) -> T {
        let disk = Disk {
            thread: call.context.thread.clone(),
            claim: call.context.claim.clone(),
            job: call.context.job.clone(),
            worker: call.worker.clone(),
            lock: self.lock.take(),
        };
        let work = move || (work(&disk), disk.lock);
        let (outcome, lock) = blocking(work).await;
        self.lock = lock;
        outcome
    }
}

impl Disk {
    /// With `overwrite`, the new contents were made without regard to the old.
    fn check(
        &self,
        changes: Vec<FileChange>,
        writable: &[PathBuf],
        overwrite: bool,
    ) -> Result<Checked, CommitError> {
        let change = self.claim.workspace.prepare(changes, writable)?;
        let mut unknown = change.paths();
        unknown.retain(|path| self.thread.read_versions.is_stale(&change, path));
        if let Some(path) = unknown.first().filter(|_| overwrite) {
            return Err(CommitError::Refused(format!(
                "Refused as stale: {} has changed since you read it. Read it again first.",
                path.display()
            )));
        }
        Ok(Checked { change, unknown })
    }

    /// The last moment at which a cancel leaves the files untouched.
    fn write(&self, Checked { change, unknown }: Checked) -> Result<Written, CommitError> {
        if self.job.stopping.is_cancelled() || self.worker.is_gone() {
            return Err(CommitError::Refused(stopped().to_string()));
        }
        let Some(lock) = &self.lock else {
            return Err(CommitError::Refused("the files are not locked".to_owned()));
        };
        self.claim.workspace.commit(&change, lock, &self.job.reference())?;
        let mut with_bom = Vec::new();
        for (path, id, bytes) in change.results() {
            if !unknown.contains(path) {
                self.thread.read_versions.update(path, id);
            }
            if bytes.starts_with(BOM) {
                with_bom.push(path.clone());
            }
        }
        let reply_bytes = self.thread.services.settings.limits.reply_bytes;
        let share = reply_bytes / change.diffs().len().clamp(1, MOST_SHARES);
        let diffs = change.diffs().iter().map(|diff| shown_diff(diff, share)).collect();
        Ok(Written { diffs, with_bom })
    }

    fn take_formatted(&self, path: &Path, had_bom: bool) -> Result<(), CommitError> {
        let Some((folder, name)) = path.parent().zip(path.file_name()) else { return Ok(()) };
        let limit = CHANGE_LIMITS.file_bytes;
        let read = |folder| read_entry(folder, Path::new(name), libc::S_IFREG, limit);
        let Ok(mut bytes) = open_base(folder).and_then(read) else { return Ok(()) };
        if let Some(lock) = self.lock.as_ref().filter(|_| had_bom && !bytes.starts_with(BOM)) {
            let base = Some(content_id(&bytes));
            bytes.splice(..0, BOM.iter().copied());
            let path = path.to_owned();
            let file =
                FileChange { path, base, bytes: Some(bytes.clone().into()), ..Default::default() };
            let change = self.claim.workspace.prepare(vec![file], &[folder.to_owned()])?;
            self.claim.workspace.commit(&change, lock, &self.job.reference())?;
        }
        self.thread.read_versions.update(path, content_id(&bytes));
        Ok(())
    }
}

impl Checked {
    fn approval(&self) -> Approval {
        let results = self.change.results();
        let contents: Vec<_> =
            results.map(|(path, _, bytes)| (path.clone(), bytes.clone())).collect();
        Approval::new(self.change.diffs(), &contents, self.change.protected())
    }
}

fn stale(path: &Path) -> String {
    let path = path.display();
    format!("Refused as stale: {path} changed while this awaited approval. Read it again first.")
}

/// Gives each file its share of a frame's contents.
fn file_changes(files: Vec<ProposedFile>, mut contents: Bytes) -> Result<Vec<FileChange>> {
    let mut changes = Vec::new();
    for ProposedFile { path, base, kept, length, mode, moved_from } in files {
        ensure!(length.unwrap_or(0) <= contents.len(), "a commit is cut short");
        let bytes = length.map(|length| contents.split_to(length));
        changes.push(FileChange { path, base, kept, bytes, mode, moved_from });
    }
    Ok(changes)
}

fn shown_diff(diff: &FileDiff, budget: usize) -> Value {
    json!({
        "path": diff.path,
        "patch": clip(&diff.patch, budget),
        "additions": diff.additions,
        "deletions": diff.deletions,
    })
}

/// What upstream would show, but of the bytes that will be written.
fn request_metadata(change: &Change) -> Value {
    let diffs = change.diffs();
    let names: Vec<_> = diffs.iter().map(|diff| diff.path.to_string_lossy()).collect();
    let patches: Vec<_> = diffs.iter().map(|diff| diff.patch.as_str()).collect();
    let mut metadata = json!({"filepath": names.join(", "), "diff": patches.join("\n")});
    if change.protected() {
        metadata["protected"] = true.into();
    }
    metadata
}
