//! What a stopped system call is about to do to a file, as plain data.

use std::path::PathBuf;

/// Each path is absolute, and has no symbolic link in it but a last part that the call would not
/// follow. The call may still fail, or find nothing to do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FileCall {
    /// Opens a file for writing, which may create it, or truncates one.
    Write {
        path: PathBuf,
    },
    MakeFolder {
        path: PathBuf,
    },
    /// Makes a FIFO, a socket's name or an empty file.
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
    },
}
