//! Why a change was not written.

use std::io;
use std::path::{Path, PathBuf};

/// Each message is complete, cause included, and fit to show to a model.
#[derive(Debug, thiserror::Error)]
pub enum CommitError {
    /// The file is not the version that the change was computed from.
    #[error("{} has changed since it was read; read it again and redo the change", .0.display())]
    Moved(PathBuf),
    #[error("{} cannot be reached", .0.display())]
    Unreachable(PathBuf),
    #[error("{0}")]
    Refused(String),
    #[error("cannot change {}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("cannot keep the history of this change: {0:#}")]
    History(anyhow::Error),
    #[error(
        "{cause}; putting the other files back failed too ({rollback}), and is tried again at the \
         next start"
    )]
    Incomplete { cause: Box<CommitError>, rollback: Box<CommitError> },
}

impl CommitError {
    pub(super) fn refused(path: &Path, reason: impl std::fmt::Display) -> Self {
        Self::Refused(format!("{} {reason}", path.display()))
    }

    pub(super) fn io(path: &Path, cause: io::Error) -> Self {
        match cause.raw_os_error() {
            Some(libc::ELOOP) => {
                Self::refused(path, "is reached through a symbolic link; use its real path")
            }
            Some(libc::ENOTDIR) => {
                Self::refused(path, "has a file where a parent folder should be; move that first")
            }
            _ => Self::Io { path: path.to_owned(), cause },
        }
    }
}

impl From<anyhow::Error> for CommitError {
    fn from(error: anyhow::Error) -> Self {
        Self::History(error)
    }
}
