//! File contents, kept as plain files that are named by their SHA-256 git object id.
//!
//! Release 0.1.0 kept them as git's compressed blobs, which are still read.

use std::fs::{File, Permissions};
use std::io::ErrorKind::WouldBlock;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use flate2::read::ZlibDecoder;
use git2::{ObjectFormat, Odb, OdbLookupFlags, Oid};
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use crate::linux::{copy_content, next_data};
use crate::store::{Store, private_dir};

/// `keep` copies a longer file without reading it, so that it can share blocks and have holes.
const MAX_READ_BYTES: u64 = 1 << 20;

/// Up to this length an id is git's. Past it, blocks of zeros are left out of the hash, so that a
/// sparse file costs only what it holds. Stored ids depend on this number and the next.
const MAX_DENSE_BYTES: u64 = 32 << 20;
const BLOCK_BYTES: u64 = 64 << 10;

const PLAIN: &str = "plain";

const MISSING: &str = "a saved version is missing or damaged";

pub(super) type ObjectId = [u8; 32];

fn header(length: u64) -> String {
    format!("blob {length}\0")
}

struct Hasher {
    digest: Sha256,
    is_dense: bool,
}

impl Hasher {
    fn new(length: u64) -> Self {
        let digest = Sha256::new().chain_update(header(length));
        Self { digest, is_dense: length <= MAX_DENSE_BYTES }
    }

    fn add_block(&mut self, offset: u64, block: &[u8]) {
        static ZEROS: [u8; BLOCK_BYTES as usize] = [0; _];
        if self.is_dense {
            self.digest.update(block);
        } else if *block != ZEROS[..block.len()] {
            self.digest.update(offset.to_be_bytes());
            self.digest.update(block);
        }
    }
}

pub(super) fn object_id(bytes: &[u8]) -> ObjectId {
    let mut hasher = Hasher::new(bytes.len() as u64);
    for (number, block) in (0..).zip(bytes.chunks(BLOCK_BYTES as usize)) {
        hasher.add_block(number * BLOCK_BYTES, block);
    }
    hasher.digest.finalize().into()
}

/// The `object_id` of the file's content, read a block at a time.
pub(super) fn hash_file(file: &File) -> io::Result<ObjectId> {
    let length = file.metadata()?.len();
    let mut hasher = Hasher::new(length);
    let mut buffer = vec![0; BLOCK_BYTES.min(length) as usize];
    let mut offset = 0;
    while offset < length {
        let rest = offset..length;
        let data = if hasher.is_dense { Some(rest) } else { next_data(file, rest)? };
        let Some(data) = data else { break };
        offset = data.start - data.start % BLOCK_BYTES;
        while offset < data.end {
            let block = &mut buffer[..BLOCK_BYTES.min(length - offset) as usize];
            file.read_exact_at(block, offset)?;
            hasher.add_block(offset, block);
            offset += BLOCK_BYTES;
        }
    }
    Ok(hasher.digest.finalize().into())
}

/// Reads one object store.
pub(super) struct Objects(Odb<'static>);

impl Objects {
    pub fn open(folder: &Path) -> Result<Self> {
        let objects = Odb::new_ext(ObjectFormat::Sha256)?;
        let folder = folder.to_str().context("the state directory's path must be UTF-8")?;
        objects.add_disk_alternate(folder)?;
        Ok(Self(objects))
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

/// The store of the versions that changes name: one file each, for all projects.
pub(super) struct VersionStore {
    folder: PathBuf,
    _kept: FolderLock,
}

impl VersionStore {
    /// While the result lives nothing is swept, so an object can be saved before the row that names
    /// it.
    pub fn hold(store: &Store) -> Result<Self> {
        let folder = Self::folder(store);
        Ok(Self { _kept: FolderLock::shared(&folder)?, folder })
    }

    pub fn folder(store: &Store) -> PathBuf {
        store.dir().join("history/versions")
    }

    /// Where the version would be as a blob, and as a plain file.
    pub fn paths(folder: &Path, id: &ObjectId) -> [PathBuf; 2] {
        let blob = folder.join(hex::encode(&id[..1])).join(hex::encode(&id[1..]));
        [blob, folder.join(PLAIN).join(hex::encode(id))]
    }

    pub fn contains(&self, id: &ObjectId) -> bool {
        Self::paths(&self.folder, id).iter().any(|path| is_written(path))
    }

    pub fn save(&self, id: &ObjectId, bytes: &[u8]) -> Result<()> {
        let [_, plain] = Self::paths(&self.folder, id);
        if !is_written(&plain) {
            let mut draft = self.draft()?;
            draft.write_all(bytes)?;
            draft.persist(plain)?;
        }
        Ok(())
    }

    /// Saves a file of any size. The id is that of what was saved, even if the file is changing.
    pub fn keep(&self, file: &File) -> Result<ObjectId> {
        let length = file.metadata()?.len();
        if length <= MAX_READ_BYTES {
            let mut bytes = vec![0; length as usize];
            file.read_exact_at(&mut bytes, 0)?;
            let id = object_id(&bytes);
            self.save(&id, &bytes)?;
            return Ok(id);
        }
        let draft = self.draft()?;
        copy_content(file, draft.as_file())?;
        let id = hash_file(draft.as_file())?;
        if !self.contains(&id) {
            let [_, plain] = Self::paths(&self.folder, &id);
            draft.persist(plain)?;
        }
        Ok(id)
    }

    /// Like `keep`, for a file in the state directory that nothing will write again. That very file
    /// is stored, so what was safely on disk before a command removed it stays so.
    pub fn adopt(&self, path: &Path) -> Result<ObjectId> {
        let file = fs_err::File::open(path)?.into_file();
        let metadata = file.metadata()?;
        if metadata.len() == 0 || metadata.nlink() > 1 {
            return self.keep(&file);
        }
        let id = hash_file(&file)?;
        let [_, plain] = Self::paths(&self.folder, &id);
        let link = || -> Result<()> {
            file.set_permissions(Permissions::from_mode(0o600))?;
            std::fs::hard_link(path, &plain).or_else(|_| {
                private_dir(self.folder.join(PLAIN))?;
                Ok(std::fs::hard_link(path, &plain)?)
            })
        };
        if self.contains(&id) || link().is_ok() { Ok(id) } else { self.keep(&file) }
    }

    /// Makes a saved version outlast a power cut.
    pub fn flush(&self, id: &ObjectId) -> Result<()> {
        let paths = Self::paths(&self.folder, id);
        let path = paths.iter().find(|path| is_written(path)).context(MISSING)?;
        File::open(path)?.sync_all()?;
        Ok(File::open(path.parent().unwrap_or(&self.folder))?.sync_all()?)
    }

    pub fn size(&self, id: &ObjectId) -> Result<u64> {
        let [blob, plain] = Self::paths(&self.folder, id);
        if is_written(&plain) {
            return Ok(plain.metadata()?.len());
        }
        Ok(open_blob(&blob).context(MISSING)?.0)
    }

    pub fn read(&self, id: &ObjectId) -> Result<Vec<u8>> {
        let [blob, plain] = Self::paths(&self.folder, id);
        let mut bytes = Vec::new();
        if is_written(&plain) {
            File::open(plain)?.read_to_end(&mut bytes)?;
        } else {
            let (_, mut content) = open_blob(&blob).context(MISSING)?;
            content.read_to_end(&mut bytes).context(MISSING)?;
        }
        ensure!(object_id(&bytes) == *id, MISSING);
        Ok(bytes)
    }

    /// Makes the version the whole content of `target`. A damaged one leaves `target` untouched.
    pub fn copy_to(&self, id: &ObjectId, target: &File) -> Result<()> {
        let [_, plain] = Self::paths(&self.folder, id);
        if is_written(&plain) {
            let source = File::open(plain)?;
            ensure!(hash_file(&source)? == *id, MISSING);
            return Ok(copy_content(&source, target)?);
        }
        let bytes = self.read(id)?;
        target.write_all_at(&bytes, 0)?;
        Ok(target.set_len(bytes.len() as u64)?)
    }

    fn draft(&self) -> Result<NamedTempFile> {
        let folder = self.folder.join(PLAIN);
        NamedTempFile::new_in(&folder).or_else(|_| {
            private_dir(&folder)?;
            Ok(NamedTempFile::new_in(&folder)?)
        })
    }
}

/// A power cut can leave an empty file under the name of any version.
fn is_written(path: &Path) -> bool {
    let is_of_nothing = || path.ends_with(hex::encode(object_id(b"")));
    path.metadata().is_ok_and(|metadata| metadata.len() > 0 || is_of_nothing())
}

/// The blob's length, and its content.
fn open_blob(path: &Path) -> Result<(u64, impl Read + use<>)> {
    let mut content = BufReader::new(ZlibDecoder::new(File::open(path)?));
    let mut header = Vec::new();
    content.read_until(0, &mut header)?;
    let length = str::from_utf8(&header)?.trim_start_matches("blob ").trim_end_matches('\0');
    Ok((length.parse()?, content))
}

/// A lock on an object store's folder, which is made if need be. Objects are removed only under an
/// exclusive one.
pub(super) struct FolderLock(File);

impl FolderLock {
    pub fn shared(folder: &Path) -> Result<Self> {
        Self::take(folder, File::lock_shared)
    }

    pub fn exclusive(folder: &Path) -> Result<Self> {
        Self::take(folder, File::lock)
    }

    /// `None` if it is held.
    pub fn try_exclusive(folder: &Path) -> Result<Option<Self>> {
        let is_held = |error: &anyhow::Error| {
            error.downcast_ref().is_some_and(|cause: &io::Error| cause.kind() == WouldBlock)
        };
        match Self::take(folder, |file| Ok(file.try_lock()?)) {
            Err(error) if is_held(&error) => Ok(None),
            other => other.map(Some),
        }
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
