//! File contents, kept as blobs in private SHA-256 git object stores.
//!
//! `git2` reads and verifies them. They are written here, because libgit2 makes objects world-readable, hashes
//! without the processor's help, and writes only through a repository, which loads the user's git configuration.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use flate2::Compression;
use flate2::write::ZlibEncoder;
use git2::{ObjectFormat, Odb, OdbLookupFlags, Oid};
use sha2::{Digest, Sha256};

use crate::store::{Store, private_dir};

pub(super) type ObjectId = [u8; 32];

fn header(bytes: &[u8]) -> String {
    format!("blob {}\0", bytes.len())
}

pub(super) fn object_id(bytes: &[u8]) -> ObjectId {
    Sha256::new().chain_update(header(bytes)).chain_update(bytes).finalize().into()
}

/// Reads one object store.
pub(super) struct Objects(Odb<'static>);

impl Objects {
    pub fn open(folder: &Path) -> Result<Self> {
        Self(Odb::new_ext(ObjectFormat::Sha256)?).and(folder)
    }

    /// Reads this store too.
    pub fn and(self, folder: &Path) -> Result<Self> {
        self.0.add_disk_alternate(
            folder.to_str().context("the state directory's path must be UTF-8")?,
        )?;
        Ok(self)
    }

    pub fn contains(&self, id: &ObjectId) -> bool {
        Oid::from_bytes(id).is_ok_and(|id| self.0.exists_ext(id, OdbLookupFlags::NO_REFRESH))
    }

    pub fn read(&self, id: &ObjectId) -> Result<Vec<u8>> {
        let object =
            self.0.read(Oid::from_bytes(id)?).context("a saved version is missing or damaged")?;
        Ok(object.data().to_vec())
    }
}

/// The store of the versions that changes name: one loose object each, for all projects.
pub(super) struct VersionStore {
    folder: PathBuf,
    _kept: FolderLock,
}

impl VersionStore {
    /// While the result lives nothing is swept, so an object can be saved before the row that names it.
    pub fn hold(store: &Store) -> Result<Self> {
        let folder = Self::folder(store);
        Ok(Self { _kept: FolderLock::shared(&folder)?, folder })
    }

    pub fn folder(store: &Store) -> PathBuf {
        store.dir().join("history/versions")
    }

    pub fn path(folder: &Path, id: &ObjectId) -> PathBuf {
        folder.join(hex::encode(&id[..1])).join(hex::encode(&id[1..]))
    }

    pub fn reader(&self) -> Result<Objects> {
        Objects::open(&self.folder)
    }

    pub fn save(&self, id: &ObjectId, bytes: &[u8]) -> Result<()> {
        let path = Self::path(&self.folder, id);
        let folder = path.parent().unwrap_or(&self.folder);
        // A power cut can leave an empty file under the name.
        if path.metadata().is_ok_and(|metadata| metadata.len() > 0) {
            return Ok(());
        }
        if !folder.exists() {
            private_dir(folder)?;
        }
        let mut encoder =
            ZlibEncoder::new(tempfile::NamedTempFile::new_in(folder)?, Compression::fast());
        encoder.write_all(header(bytes).as_bytes())?;
        encoder.write_all(bytes)?;
        encoder.finish()?.persist(path)?;
        Ok(())
    }
}

/// A lock on an object store's folder, which is made if need be. Objects are removed only under an exclusive one.
pub(super) struct FolderLock(File);

impl FolderLock {
    pub fn shared(folder: &Path) -> Result<Self> {
        Self::take(folder, File::lock_shared)
    }

    pub fn exclusive(folder: &Path) -> Result<Self> {
        Self::take(folder, File::lock)
    }

    fn take(folder: &Path, lock: fn(&File) -> std::io::Result<()>) -> Result<Self> {
        loop {
            let held = Self(
                File::open(folder)
                    .or_else(|_| private_dir(folder).and_then(|()| Ok(File::open(folder)?)))?,
            );
            lock(&held.0)?;
            // The last holder may have removed the folder.
            if held.0.metadata()?.nlink() > 0 {
                return Ok(held);
            }
        }
    }
}

impl Drop for FolderLock {
    fn drop(&mut self) {
        // Closing is not enough: a child between fork and exec shares the open file.
        let _ = self.0.unlock();
    }
}
