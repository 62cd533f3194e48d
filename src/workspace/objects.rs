//! File contents, kept as blobs in private SHA-256 git object stores.
//!
//! `git2` reads and verifies them. They are written here, because libgit2 makes objects world-readable, hashes
//! without the processor's help, and writes only through a repository, which loads the user's git configuration.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use flate2::Compression;
use flate2::write::ZlibEncoder;
use git2::{ObjectFormat, Odb, Oid};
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
        let database = Odb::new_ext(ObjectFormat::Sha256)?;
        database.add_disk_alternate(folder.to_str().context("the state directory's path must be UTF-8")?)?;
        Ok(Self(database))
    }

    pub fn read(&self, id: &ObjectId) -> Result<Vec<u8>> {
        let object = self.0.read(Oid::from_bytes(id)?).context("a saved version is missing or damaged")?;
        Ok(object.data().to_vec())
    }
}

/// The store of the versions that changes name: one loose object each, for all projects.
pub(super) struct Versions {
    pub folder: PathBuf,
    guard: File,
}

impl Versions {
    /// While the result lives nothing is swept, so an object can be saved before the row that names it.
    pub fn hold(store: &Store) -> Result<Self> {
        let folder = store.dir().join("history/versions");
        let guard = File::open(&folder).or_else(|_| private_dir(&folder).and_then(|()| Ok(File::open(&folder)?)))?;
        guard.lock_shared()?;
        Ok(Self { folder, guard })
    }

    pub fn reader(&self) -> Result<Objects> {
        Objects::open(&self.folder)
    }

    pub fn save(&self, id: &ObjectId, bytes: &[u8]) -> Result<()> {
        let name = hex::encode(id);
        let folder = self.folder.join(&name[..2]);
        let path = folder.join(&name[2..]);
        // A power cut can leave an empty file under the name.
        if path.metadata().is_ok_and(|metadata| metadata.len() > 0) {
            return Ok(());
        }
        if !folder.exists() {
            private_dir(&folder)?;
        }
        let mut encoder = ZlibEncoder::new(tempfile::NamedTempFile::new_in(&folder)?, Compression::fast());
        encoder.write_all(header(bytes).as_bytes())?;
        encoder.write_all(bytes)?;
        encoder.finish()?.persist(path)?;
        Ok(())
    }
}

impl Drop for Versions {
    fn drop(&mut self) {
        // Closing is not enough: a child between fork and exec shares the open file.
        let _ = self.guard.unlock();
    }
}
