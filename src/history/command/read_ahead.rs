//! Reads what a command left into memory, which is several times quicker than saving it. The next
//! command may destroy those files, and then has to wait only for this.

use std::collections::HashMap;
use std::path::Path;

use super::disk::look;
use super::touch::{New, Observed, Old, Pinned};

const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_TOTAL_BYTES: u64 = 64 << 20;

pub struct ReadAhead<'a> {
    pub contents: HashMap<&'a Path, Vec<u8>>,
    /// Whether storing needs nothing more from the project.
    pub is_complete: bool,
}

impl<'a> ReadAhead<'a> {
    pub fn of(pinned: &'a [Pinned]) -> Self {
        let mut read = Self { contents: HashMap::new(), is_complete: true };
        let mut room = MAX_TOTAL_BYTES;
        for each in pinned {
            let New::Present(seen) = each.new else { continue };
            if seen.kind() == libc::S_IFDIR || matches!(each.old, Old::Mode(_) | Old::Lost) {
                continue;
            }
            if seen.stamp.size > MAX_FILE_BYTES.min(room) {
                read.is_complete = false;
            } else if let Some(content) = read_if_still(&each.path, &seen) {
                room -= seen.stamp.size;
                read.contents.insert(&each.path, content);
            }
        }
        read
    }
}

/// A file's content or a link's target. `None` if it cannot be read, or has changed since.
pub fn read_if_still(path: &Path, seen: &Observed) -> Option<Vec<u8>> {
    let present = look(path).ok()?.filter(|present| present.stamp() == seen.stamp)?;
    let content = present.read(seen.stamp.size as usize).ok()?;
    present.is_unchanged().then_some(content)
}
