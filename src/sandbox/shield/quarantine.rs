//! Keeps whatever the shield displaces, since it may have been the user's own edit.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use crate::sandbox::home::remove_tree;

const MOST_BATCHES: usize = 64;
const MOST_BYTES: u64 = 256 << 20;

/// What one check displaces goes in one batch: a folder named after the time.
pub struct Quarantine<'a> {
    folder: &'a Path,
    batch: String,
    taken: usize,
}

impl<'a> Quarantine<'a> {
    pub fn new(folder: &'a Path) -> Self {
        Self {
            folder,
            batch: jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%.6fZ").to_string(),
            taken: 0,
        }
    }

    /// Moves away whatever is at `source`, which is known to the user as `shown`.
    pub fn take(&mut self, source: &Path, shown: &Path) -> io::Result<()> {
        let Ok(metadata) = source.symlink_metadata() else { return Ok(()) };
        let batch = self.folder.join(&self.batch);
        let name = shown.file_name().unwrap_or_default().to_string_lossy();
        let target = batch.join(format!("{}-{name}", self.taken + 1));
        let moved = DirBuilder::new().recursive(true).mode(0o700).create(&batch).and_then(|()| {
            fs::rename(source, &target).or_else(|error| {
                // The project is on another file system.
                if metadata.is_file() && metadata.len() <= MOST_BYTES {
                    move_file(source, &target)
                } else {
                    Err(error)
                }
            })
        });
        self.taken += usize::from(moved.is_ok());
        // It then stays in the project, under a name that nothing runs.
        moved.or_else(|_| {
            fs::rename(
                source,
                nearest_unguarded(shown)?.path().join(format!("{name}.displaced-{}", self.batch)),
            )
        })
    }

    /// Drops the oldest batches past the bounds. Returns this batch, if it holds anything.
    pub fn finish(self) -> Option<PathBuf> {
        let newest = self.folder.join(&self.batch);
        if self.taken == 0 {
            let _ = fs::remove_dir(newest);
            return None;
        }
        let batches = fs::read_dir(self.folder).into_iter().flatten().flatten();
        let mut older: Vec<_> =
            batches.map(|entry| entry.path()).filter(|batch| *batch != newest).collect();
        older.sort();
        let mut bytes = 0;
        for (age, batch) in older.iter().rev().enumerate() {
            let entries = ignore::WalkBuilder::new(batch).standard_filters(false).build().flatten();
            bytes += entries
                .filter_map(|entry| entry.metadata().ok())
                .map(|metadata| metadata.len())
                .sum::<u64>();
            if age + 1 >= MOST_BATCHES || bytes > MOST_BYTES {
                remove_tree(batch);
            }
        }
        Some(newest)
    }
}

fn move_file(source: &Path, target: &Path) -> io::Result<()> {
    let mut file = File::options()
        .read(true)
        .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
        .open(source)?;
    io::copy(&mut file, &mut File::create_new(target)?)?;
    fs::remove_file(source)
}

/// The closest folder above `path` that is not itself guarded as a whole.
fn nearest_unguarded(path: &Path) -> io::Result<crate::linux::Anchor> {
    let tree =
        path.ancestors().find(|folder| folder.ends_with(".opencode") || folder.ends_with("hooks"));
    crate::linux::Anchor::open(tree.unwrap_or(path).parent().unwrap_or(path))
}
