//! What is at a path now, whatever its size or mode.

use std::fs::Metadata;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use nix::fcntl::OFlag;

use super::access::open_as_owner;
use super::objects::{hash_file, object_id};
use super::step::Version;
use crate::fs::{ConfinedPath, read_entry};

const BLOCK_BYTES: usize = 64 << 10;

/// `None` also where a file or a symbolic link stands in place of a parent folder.
pub(super) fn current_metadata(place: &ConfinedPath) -> io::Result<Option<Metadata>> {
    match place.metadata() {
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOTDIR | libc::ELOOP)) => Ok(None),
        found => found,
    }
}

/// A FIFO or a device, and a file that shrinks while it is read, match no content.
pub(super) fn current_version(place: &ConfinedPath) -> io::Result<Option<Version>> {
    let Some(metadata) = current_metadata(place)? else { return Ok(None) };
    let id = if metadata.is_dir() {
        Version::UNREAD
    } else if metadata.is_symlink() {
        object_id(&read_current(place, metadata.mode(), 0)?)
    } else if metadata.is_file() {
        match hash_file(&open_as_owner(place, OFlag::O_RDONLY)?) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Version::UNKNOWN,
            hashed => hashed?,
        }
    } else {
        Version::UNKNOWN
    };
    Ok(Some(Version { mode: metadata.mode(), id }))
}

/// The mode of the file at `place`, if it can be read and has just these bytes.
pub(super) fn mode_if_holding(place: &ConfinedPath, bytes: &[u8]) -> Option<u32> {
    let fits = |found: &Metadata| found.is_file() && found.len() == bytes.len() as u64;
    let mode = place.metadata().ok()?.filter(fits)?.mode();
    let file = place.open(OFlag::O_RDONLY).ok()?;
    let mut buffer = vec![0; BLOCK_BYTES.min(bytes.len())];
    for (offset, block) in (0..).step_by(BLOCK_BYTES).zip(bytes.chunks(BLOCK_BYTES)) {
        let read = &mut buffer[..block.len()];
        file.read_exact_at(read, offset).ok().filter(|()| read == block)?;
    }
    file.metadata().ok().filter(fits).map(|_| mode)
}

/// The target of a symbolic link, or the first `limit` bytes of a file.
pub(super) fn read_current(place: &ConfinedPath, mode: u32, limit: u64) -> io::Result<Vec<u8>> {
    if mode & libc::S_IFMT == libc::S_IFLNK {
        return read_entry(place.open_parent()?, Path::new(place.name()), mode, 0);
    }
    let file = open_as_owner(place, OFlag::O_RDONLY)?;
    let mut bytes = Vec::new();
    io::Read::read_to_end(&mut io::Read::take(file, limit), &mut bytes)?;
    Ok(bytes)
}
