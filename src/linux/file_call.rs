//! What a stopped system call is about to do to a file, as plain data.

use std::path::{Path, PathBuf};

/// Each path is absolute, and has no symbolic link in it but a last part that the call would not
/// follow. A name that is to be made was free a moment ago. The call may still fail, or find
/// nothing to do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FileCall {
    /// Opens an existing file for writing, or truncates it.
    Write {
        path: PathBuf,
    },
    MakeFolder {
        path: PathBuf,
    },
    /// Makes a file, perhaps open for writing, a FIFO or a socket's name.
    MakeNode {
        path: PathBuf,
    },
    Symlink {
        path: PathBuf,
        target: PathBuf,
    },
    /// Gives a file a further name. `from` is `None` for a file that has no name yet.
    Link {
        from: Option<PathBuf>,
        to: PathBuf,
    },
    /// Removes a file, a link or an empty folder.
    Remove {
        path: PathBuf,
    },
    /// Either side may be a folder. With `exchange`, the two swap places.
    Rename {
        from: PathBuf,
        to: PathBuf,
        exchange: bool,
    },
    Chmod {
        path: PathBuf,
        mode: u32,
        /// Whether it is a regular file with no other name.
        is_lone_file: bool,
    },
}

impl FileCall {
    /// Every path that it names, but for a symbolic link's target.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        let (path, source) = self.target_and_source();
        source.into_iter().chain([path])
    }

    /// The path that it changes, and the one that it takes from.
    pub fn target_and_source(&self) -> (&Path, Option<&Path>) {
        match self {
            Self::Write { path }
            | Self::MakeFolder { path }
            | Self::MakeNode { path }
            | Self::Symlink { path, .. }
            | Self::Remove { path }
            | Self::Chmod { path, .. } => (path, None),
            Self::Link { from, to } => (to, from.as_deref()),
            Self::Rename { from, to, .. } => (to, Some(from)),
        }
    }
}
