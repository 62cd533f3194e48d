//! Reads what is at a path, with errors that are fit to show to a model.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::error::CommitError;
use super::limits::CHANGE_LIMITS;
use crate::fs::{ConfinedPath, read_entry};

/// A file or symbolic link as it was read.
#[derive(Debug)]
pub(super) struct Found {
    pub bytes: Vec<u8>,
    pub metadata: Metadata,
}

impl Found {
    pub fn at(place: &ConfinedPath) -> Result<Option<Self>, CommitError> {
        let Some(metadata) = metadata_at(place)? else { return Ok(None) };
        if metadata.is_dir() {
            return Err(CommitError::refused(&place.path, "is a folder, not a file"));
        }
        if !metadata.is_file() && !metadata.is_symlink() {
            return Err(CommitError::refused(&place.path, "is not a regular file"));
        }
        check_size(&place.path, metadata.len() as usize)?;
        let name = Path::new(place.name());
        let read = |parent| read_entry(parent, name, metadata.mode(), CHANGE_LIMITS.file_bytes);
        let bytes = place.open_parent().and_then(read);
        let bytes = bytes.map_err(|error| CommitError::io(&place.path, error))?;
        Ok(Some(Self { bytes, metadata }))
    }
}

pub(super) fn metadata_at(place: &ConfinedPath) -> Result<Option<Metadata>, CommitError> {
    place.metadata().map_err(|error| CommitError::io(&place.path, error))
}

pub(super) fn check_size(path: &Path, length: usize) -> Result<(), CommitError> {
    if length > CHANGE_LIMITS.file_bytes {
        let limit = CHANGE_LIMITS.file_bytes >> 20;
        let reason = format!("is over the limit of {limit} MiB a file; change it with a command");
        return Err(CommitError::refused(path, reason));
    }
    Ok(())
}
