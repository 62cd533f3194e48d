//! What was at a path when a command first touched it, and what the command left there.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::disk::{Present, look};
use crate::fs::Stamp;

/// The name of a kept file in its spool.
pub type Slot = u32;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Old {
    /// Also stands for a FIFO or a socket, which have no content.
    Absent,
    Folder(Observed),
    Link(Observed, Vec<u8>),
    /// A file whose mode is all that the command has touched.
    Mode(Observed),
    File(Kept),
    /// A person let the command go on without it.
    Lost,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Kept {
    pub seen: Observed,
    pub slot: Slot,
    /// Whether any later write must have changed the stamp.
    pub was_at_rest: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Observed {
    pub mode: u32,
    pub stamp: Stamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum New {
    Absent,
    Present(Observed),
    /// Something with this mode, whose content may not be the command's work.
    Unknown(u32),
}

/// A path that a command may have changed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pinned {
    #[serde(with = "raw_path")]
    pub path: PathBuf,
    pub old: Old,
    pub new: New,
}

impl Old {
    pub fn seen(&self) -> Option<Observed> {
        match self {
            Self::Absent | Self::Lost => None,
            Self::Folder(seen) | Self::Link(seen, _) | Self::Mode(seen) => Some(*seen),
            Self::File(kept) => Some(kept.seen),
        }
    }
}

impl Observed {
    pub fn of(present: &Present) -> Self {
        Self { mode: present.status.st_mode, stamp: present.stamp() }
    }

    pub fn kind(&self) -> u32 {
        self.mode & libc::S_IFMT
    }

    /// Whether this looks like `other` after a `chmod` at most.
    pub fn is_like(&self, other: &Self) -> bool {
        Stamp { changed: other.stamp.changed, ..self.stamp } == other.stamp
    }
}

impl Pinned {
    /// Notes what is at the path now. `None` if that shows that nothing has changed.
    pub fn now(path: &Path, old: &Old) -> Option<Self> {
        let new = match look(path) {
            Ok(Some(present)) => match present.kind() {
                libc::S_IFREG | libc::S_IFDIR | libc::S_IFLNK => {
                    New::Present(Observed::of(&present))
                }
                _ => New::Absent,
            },
            Ok(None) => New::Absent,
            Err(_) => New::Unknown(old.seen()?.mode),
        };
        let may_differ = match (old, new) {
            (Old::Absent, New::Absent) => false,
            (Old::Folder(seen), New::Present(now)) => seen.mode != now.mode,
            (Old::Link(seen, _), New::Present(now)) => *seen != now,
            (Old::Mode(seen), New::Present(now)) => {
                seen.kind() == now.kind() && seen.mode != now.mode
            }
            // The command's own removal would have kept the content.
            (Old::Mode(_), _) => false,
            (Old::File(kept), New::Present(now)) => !kept.was_at_rest || kept.seen != now,
            _ => true,
        };
        may_differ.then(|| Self { path: path.to_owned(), old: old.clone(), new })
    }
}

/// Writes a path as text, with escapes for the bytes that are not ASCII.
pub mod raw_path {
    use std::ffi::OsString;
    use std::os::unix::ffi::{OsStrExt, OsStringExt};
    use std::path::{Path, PathBuf};

    use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
    use serde::{Deserialize, Deserializer, Serializer};

    const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

    pub fn serialize<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&percent_encode(path.as_os_str().as_bytes(), ESCAPED))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
        let text = String::deserialize(deserializer)?;
        Ok(OsString::from_vec(percent_decode_str(&text).collect()).into())
    }
}
