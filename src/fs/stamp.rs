//! Tells whether a file has changed, without reading it.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;

use nix::sys::stat::FileStat;

const SECOND: i128 = 1_000_000_000;

/// The longest tick of the kernel's clock, with room to spare.
const TICK: i128 = SECOND / 20;

/// What `stat` says of a file. While a settled stamp stays the same, so does the content.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct Stamp {
    pub device: u64,
    pub inode: u64,
    pub size: u64,
    /// When the content was written, in nanoseconds since 1970. Programs can set it.
    pub modified: i128,
    /// When the content, the mode or a name last changed. No program can set it.
    pub changed: i128,
}

impl Stamp {
    pub fn of(metadata: &Metadata) -> Self {
        Self {
            device: metadata.dev(),
            inode: metadata.ino(),
            size: metadata.len(),
            modified: nanoseconds(metadata.mtime(), metadata.mtime_nsec()),
            changed: nanoseconds(metadata.ctime(), metadata.ctime_nsec()),
        }
    }

    /// Whether any write after `time` would change the stamp. A second write within one tick of
    /// the file system's clock does not, and some file systems count in steps of two seconds.
    pub fn is_settled_at(&self, time: jiff::Timestamp) -> bool {
        let tick = if self.changed % SECOND == 0 { 2 * SECOND } else { TICK };
        self.changed + tick <= time.as_nanosecond()
    }
}

impl From<&FileStat> for Stamp {
    fn from(status: &FileStat) -> Self {
        Self {
            device: status.st_dev,
            inode: status.st_ino,
            size: status.st_size as u64,
            modified: nanoseconds(status.st_mtime, status.st_mtime_nsec),
            changed: nanoseconds(status.st_ctime, status.st_ctime_nsec),
        }
    }
}

fn nanoseconds(seconds: i64, rest: i64) -> i128 {
    i128::from(seconds) * SECOND + i128::from(rest)
}
