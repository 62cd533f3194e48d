//! Judges a change that a file tool has computed, and commits it.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio_util::sync::CancellationToken;

use super::claim::Claim;
use super::driver::{Driver, stopped};
use super::{Job, Mode, Services, Thread};
use crate::history::{Change, CommitError, FileChange, Lock};
use crate::sandbox::Home;
use crate::tasks::{blocking, lock};
use crate::tools::clip;
use crate::worker::frames::{ChangedFile, Commit};

/// Under the lock only a program outside notioncode can move a base, and one that keeps doing so always will.
const MAX_COMPUTATIONS: u32 = 4;
const SMALL_CHANGE_BYTES: usize = 64 << 10;
const MAX_VERSIONS: usize = 20_000;

/// A job's commits so far.
#[derive(Debug, Default)]
pub struct Commits {
    pub saved: bool,
    computations: u32,
    /// Whether the change is committed on the server's own OS thread.
    in_place: bool,
    /// Held while the tool computes again.
    lock: Option<Lock>,
}

/// What the blocking part of a commit works with.
struct Disk {
    thread: Arc<Thread>,
    claim: Arc<Claim>,
    job: Arc<Job>,
    worker_gone: CancellationToken,
    lock: Option<Lock>,
}

/// The version of each file that a thread has read. It outlives the thread's workers.
#[derive(Debug, Default)]
pub struct ReadVersions(Mutex<Reads>);

#[derive(Debug, Default)]
struct Reads {
    /// With the order of reading, so that the oldest can be forgotten.
    versions: HashMap<PathBuf, (String, usize)>,
    count: usize,
}

impl Commits {
    pub fn release(&mut self) {
        self.lock = None;
    }
}

impl ReadVersions {
    pub fn remember(&self, path: PathBuf, version: String) {
        let Reads { versions, count } = &mut *lock(&self.0);
        *count += 1;
        versions.insert(path, (version, *count));
        if versions.len() > MAX_VERSIONS {
            versions.retain(|_, (_, order)| *count - *order < MAX_VERSIONS / 2);
        }
    }

    /// Whether the thread read the version that the change starts from. `None` if it never read the file, or there is none.
    fn is_current(&self, change: &Change, path: &PathBuf) -> Option<bool> {
        Some(change.versions(path)?.contains(&lock(&self.0).versions.get(path)?.0))
    }

    fn knows(&self, path: &PathBuf) -> bool {
        lock(&self.0).versions.contains_key(path)
    }
}

pub fn writable_beside_root(services: &Services, home: &Home) -> Vec<PathBuf> {
    services.settings.access.write.iter().chain([&home.tmp]).cloned().collect()
}

fn version_of(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}

impl Driver {
    /// Answers with the diffs, or with `null` to have the tool computed again.
    pub async fn commit(&mut self, commit: Commit, contents: Bytes) -> Result<Value> {
        ensure!(!self.commits.saved, "a job commits only once");
        let paths: Vec<_> = commit.files.iter().map(|file| file.path.clone()).collect();
        let is_ours = |path: &&PathBuf| {
            self.thread.services.sandbox.private.iter().any(|folder| path.starts_with(folder))
        };
        if let Some(path) = paths.iter().find(is_ours) {
            bail!("{} is one of notioncode's own files, which no grant covers.", path.display());
        }
        // A hop to the blocking pool takes a tenth of a small edit, and a standalone server has nobody else to serve.
        let is_small = paths.len() == 1 && contents.len() <= SMALL_CHANGE_BYTES;
        self.commits.in_place = is_small && self.thread.services.mode == Mode::Standalone;
        let written = split(&commit.files, contents)?;
        let changes = commit.files.into_iter().zip(&written).map(file_change).collect();
        if !commit.ask {
            self.take_lock(&paths).await?;
        }
        let attempt = self.on_disk(move |disk| {
            let (change, current) = disk.check(changes, commit.overwrite)?;
            let asks = commit.ask || change.protected();
            if !asks {
                disk.write(&change)?;
            }
            Ok((Arc::new(change), current, asks))
        });
        let (change, current, asks) = match attempt.await {
            Err(CommitError::Moved(path)) => return self.compute_again(&paths, path).await,
            outcome => outcome?,
        };
        if asks {
            self.write_if_approved(change.clone(), commit.patterns).await?;
        }
        self.commits.saved = true;
        // A formatter rewrites the whole file, so no other change may land until it has finished.
        if self.thread.services.settings.formatter == false {
            self.commits.release();
        }

        // The thread now knows each file that it knew before the change, and any that it wrote whole over a read one.
        for ((path, bytes), current) in paths.into_iter().zip(written).zip(current) {
            if let Some(bytes) =
                bytes.filter(|_| current != Some(false) && self.thread.versions.knows(&path))
            {
                self.thread.versions.remember(path, version_of(&bytes));
            }
        }
        let share =
            self.thread.services.settings.limits.reply_bytes / change.diffs().len().clamp(1, 64);
        let diffs = change.diffs().iter().map(|diff| {
            json!({"path": diff.path, "patch": clip(&diff.patch, share), "additions": diff.additions, "deletions": diff.deletions})
        });
        Ok(diffs.collect())
    }

    /// A formatter has rewritten what this job committed.
    pub async fn amend(&mut self, paths: Vec<PathBuf>) -> Result<()> {
        ensure!(self.commits.saved, "nothing was committed");
        let (claim, thread, job) = (self.claim.clone(), self.thread.clone(), self.job.reference());
        let held = self.commits.lock.take();
        blocking(move || {
            let _held = held;
            for (path, bytes) in claim.workspace.amend(&job, &paths)? {
                if thread.versions.knows(&path) {
                    thread.versions.remember(path, version_of(&bytes));
                }
            }
            claim.shield.accept(&paths);
            Ok(())
        })
        .await
    }

    async fn write_if_approved(
        &mut self,
        change: Arc<Change>,
        patterns: Vec<String>,
    ) -> Result<()> {
        self.commits.release();
        self.ask("edit".to_owned(), patterns, request_metadata(&change)).await?;
        self.take_lock(&change.paths()).await?;
        match self.on_disk(move |disk| disk.write(&change)).await {
            Err(CommitError::Moved(path)) => {
                bail!(
                    "Refused as stale: {} changed while this awaited approval. Read it again first.",
                    path.display()
                )
            }
            outcome => Ok(outcome?),
        }
    }

    async fn compute_again(&mut self, paths: &[PathBuf], moved: PathBuf) -> Result<Value> {
        self.commits.computations += 1;
        if self.commits.computations >= MAX_COMPUTATIONS {
            bail!(
                "Refused as stale: another program keeps changing {}. Stop it, then try again.",
                moved.display()
            );
        }
        self.take_lock(paths).await?;
        Ok(Value::Null)
    }

    async fn take_lock(&mut self, paths: &[PathBuf]) -> Result<()> {
        if !self.commits.lock.as_ref().is_some_and(|held| held.covers(paths)) {
            self.commits.release();
            self.commits.lock = Some(self.unless_stopped(self.claim.workspace.lock(paths)).await??);
        }
        Ok(())
    }

    async fn on_disk<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&Disk) -> T + Send + 'static,
    ) -> T {
        let (thread, claim, job) = (self.thread.clone(), self.claim.clone(), self.job.clone());
        let disk = Disk {
            thread,
            claim,
            job,
            worker_gone: self.route.link.gone.clone(),
            lock: self.commits.lock.take(),
        };
        let work = move || (work(&disk), disk.lock);
        let outcome;
        (outcome, self.commits.lock) =
            if self.commits.in_place { work() } else { blocking(work).await };
        outcome
    }
}

impl Disk {
    /// Also says of each file whether the thread read the version that the change starts from.
    fn check(
        &self,
        changes: Vec<FileChange>,
        overwrite: bool,
    ) -> Result<(Change, Vec<Option<bool>>), CommitError> {
        let change = self
            .claim
            .workspace
            .prepare(changes, &writable_beside_root(&self.thread.services, &self.thread.home))?;
        let paths = change.paths();
        let current: Vec<_> =
            paths.iter().map(|path| self.thread.versions.is_current(&change, path)).collect();
        if let Some(index) = current.iter().position(|current| overwrite && *current == Some(false))
        {
            let path = paths[index].display();
            let reason = format!(
                "Refused as stale: {path} has changed since you read it. Read it again first."
            );
            return Err(CommitError::Refused(reason));
        }
        Ok((change, current))
    }

    /// The last moment at which a cancel leaves the files untouched.
    fn write(&self, change: &Change) -> Result<(), CommitError> {
        if self.job.cancelled.is_cancelled() || self.worker_gone.is_cancelled() {
            return Err(CommitError::Refused(stopped().to_string()));
        }
        let held = self
            .lock
            .as_ref()
            .ok_or_else(|| CommitError::Refused("the files are not locked".to_owned()))?;
        // Announced first, so that a command which ends meanwhile does not put the old version back.
        let accept = || change.protected().then(|| self.claim.shield.accept(&change.paths()));
        accept();
        let outcome = self.claim.workspace.commit(change, held, &self.job.reference());
        accept();
        outcome
    }
}

fn file_change((file, bytes): (ChangedFile, &Option<Bytes>)) -> FileChange {
    let ChangedFile { path, base, mode, moved_from, .. } = file;
    FileChange { path, base, bytes: bytes.as_deref().map(<[u8]>::to_vec), mode, moved_from }
}

/// Each file's share of a frame's contents.
fn split(files: &[ChangedFile], mut contents: Bytes) -> Result<Vec<Option<Bytes>>> {
    let mut take = |length: usize| (length <= contents.len()).then(|| contents.split_to(length));
    let share = |file: &ChangedFile| {
        file.length.map(|length| take(length).context("a commit is cut short")).transpose()
    };
    files.iter().map(share).collect()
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
