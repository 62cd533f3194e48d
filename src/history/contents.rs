//! Gives the content of the versions that steps name, wherever it is.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Seek};
use std::os::unix::fs::FileExt;

use anyhow::Result;
use bytes::Bytes;

use super::current::{current_version, mode_if_holding};
use super::objects::{ObjectId, Objects, VersionStore};
use super::step::Version;
use crate::fs::ConfinedPath;
use crate::store::Store;

/// While it lives, no saved version is swept.
pub(super) struct Contents<'a> {
    store: &'a Store,
    pub versions: VersionStore,
    /// Of a file tool's change.
    in_memory: Option<&'a HashMap<ObjectId, Bytes>>,
    /// Of a restore from a snapshot.
    snapshots: Option<&'a Objects>,
}

impl<'a> Contents<'a> {
    pub fn hold(store: &'a Store) -> Result<Self> {
        Ok(Self { store, versions: VersionStore::hold(store)?, in_memory: None, snapshots: None })
    }

    pub fn with_memory(self, in_memory: &'a HashMap<ObjectId, Bytes>) -> Self {
        Self { in_memory: Some(in_memory), ..self }
    }

    pub fn with_snapshots(self, snapshots: Option<&'a Objects>) -> Self {
        Self { snapshots, ..self }
    }

    pub fn has(&self, id: &ObjectId) -> bool {
        self.memory(id).is_some() || self.versions.contains(id) || self.snapshot(id).is_some()
    }

    pub fn size(&self, id: &ObjectId) -> Result<u64> {
        match self.unsaved(id)? {
            Some(bytes) => Ok(bytes.len() as u64),
            None => self.versions.size(id),
        }
    }

    /// What is at `place` now. To compare it with a `likely` version is quicker than to hash it.
    pub fn version_at(
        &self,
        place: &ConfinedPath,
        likely: Option<Version>,
    ) -> io::Result<Option<Version>> {
        let known = likely.filter(Version::is_file).and_then(|Version { id, .. }| {
            let mode = mode_if_holding(place, self.memory(&id)?)?;
            Some(Version { mode, id })
        });
        known.map_or_else(|| current_version(place), |version| Ok(Some(version)))
    }

    /// Only for what is known to be small.
    pub fn read(&self, id: &ObjectId) -> Result<Cow<'a, [u8]>> {
        match self.unsaved(id)? {
            Some(bytes) => Ok(bytes),
            None => Ok(self.versions.read(id)?.into()),
        }
    }

    /// `target` must be empty.
    pub fn copy_to(&self, id: &ObjectId, target: &File) -> Result<()> {
        match self.memory(id) {
            Some(bytes) => Ok(target.write_all_at(bytes, 0)?),
            None => self.versions.copy_to(id, target),
        }
    }

    /// A nameless copy, to be read from its start.
    pub fn open(&self, id: &ObjectId) -> Result<File> {
        let mut copy = tempfile::tempfile_in(self.store.dir())?;
        self.copy_to(id, &copy)?;
        copy.rewind()?;
        Ok(copy)
    }

    /// Puts the version among the saved ones. Returns its size.
    pub fn save(&self, id: &ObjectId) -> Result<u64> {
        let Some(bytes) = self.unsaved(id)? else { return self.versions.size(id) };
        self.versions.save(id, &bytes)?;
        Ok(bytes.len() as u64)
    }

    /// Makes a saved version, and the rows that name it, outlast a power cut.
    pub fn flush(&self, id: &ObjectId) -> Result<()> {
        self.versions.flush(id)?;
        self.store.flush()
    }

    fn unsaved(&self, id: &ObjectId) -> Result<Option<Cow<'a, [u8]>>> {
        if let Some(bytes) = self.memory(id) {
            return Ok(Some(bytes.into()));
        }
        let snapshots = self.snapshot(id).filter(|_| !self.versions.contains(id));
        snapshots.map(|objects| Ok(objects.read(id)?.into())).transpose()
    }

    fn memory(&self, id: &ObjectId) -> Option<&'a [u8]> {
        self.in_memory?.get(id).map(|bytes| &bytes[..])
    }

    fn snapshot(&self, id: &ObjectId) -> Option<&Objects> {
        self.snapshots.filter(|objects| objects.contains(id))
    }
}
