//! How much may be kept for one command.

use std::collections::HashSet;
use std::fs::{File, Metadata};
use std::hash::{BuildHasher, RandomState};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Result, ensure};
use nix::sys::statvfs::fstatvfs;

/// Of real blocks, so a sparse file counts for what it holds.
const COMMAND_BYTES: u64 = 8 << 30;

/// What the smallest file counts for, which bounds their number too.
pub const BLOCK_BYTES: u64 = 4096;

/// Keeping leaves this much of the disk free, or a twentieth of a small one.
const RESERVE_BYTES: u64 = 512 << 20;

pub struct Budget {
    limit: u64,
    spent: u64,
    /// A process that rewrites one file for a day pays for it once.
    paid: HashSet<u64>,
    hasher: RandomState,
}

impl Default for Budget {
    fn default() -> Self {
        Self::of(COMMAND_BYTES)
    }
}

impl Budget {
    pub fn of(limit: u64) -> Self {
        Self { limit, spent: 0, paid: HashSet::new(), hasher: RandomState::new() }
    }

    pub fn pay(&mut self, path: &Path, bytes: u64) -> Result<()> {
        let key = self.hasher.hash_one(path.as_os_str());
        let due = if self.paid.contains(&key) { self.spent } else { self.spent + bytes };
        ensure!(
            due.max(bytes) <= self.limit,
            "the command would destroy more than the {} GiB that is kept for one command",
            self.limit >> 30
        );
        self.spent = due;
        self.paid.insert(key);
        Ok(())
    }
}

pub fn disk_bytes(metadata: &Metadata) -> u64 {
    metadata.len().min(metadata.blocks() * 512)
}

/// Fails unless the file system of `folder` can take `bytes` more.
pub fn check_room(folder: &File, bytes: u64) -> Result<()> {
    let disk = fstatvfs(folder)?;
    let free = disk.blocks_available() * disk.fragment_size();
    let total = disk.blocks() * disk.fragment_size();
    // A file system that states no size has no known limit.
    ensure!(
        total == 0 || free >= bytes + RESERVE_BYTES.min(total / 20),
        "the disk of the state directory has only {} MiB free; make room there",
        free >> 20
    );
    Ok(())
}
