//! Saves a long output whole, up to a quota, in a file that only the user can read.

use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use super::protocol::Saved;
use super::tail::TAIL_BYTES;

const QUOTA: usize = 64 << 20;

pub enum SavedOutput {
    /// The worker will get all of it, so there is no need of a file yet.
    Short {
        path: PathBuf,
        bytes: Vec<u8>,
    },
    Saving {
        file: File,
        room: usize,
    },
    Ended(Saved),
}

impl SavedOutput {
    pub fn new(path: PathBuf) -> Self {
        Self::Short { path, bytes: Vec::new() }
    }

    /// Takes back the last `retracted` bytes, and adds these.
    pub fn revise(&mut self, retracted: usize, bytes: &[u8]) {
        if let Err(error) = self.retract(retracted).and_then(|()| self.add(bytes)) {
            *self = Self::Ended(Saved::Failed { cause: error.to_string() });
        }
    }

    pub fn outcome(self) -> Option<Saved> {
        match self {
            Self::Short { .. } => None,
            Self::Saving { .. } => Some(Saved::Complete),
            Self::Ended(outcome) => Some(outcome),
        }
    }

    fn retract(&mut self, count: usize) -> io::Result<()> {
        match self {
            Self::Short { bytes, .. } => bytes.truncate(bytes.len() - count),
            Self::Saving { file, room } if count > 0 => {
                let length = file.seek(SeekFrom::Current(-(count as i64)))?;
                file.set_len(length)?;
                *room += count;
            }
            Self::Saving { .. } | Self::Ended(_) => {}
        }
        Ok(())
    }

    fn add(&mut self, more: &[u8]) -> io::Result<()> {
        match self {
            Self::Short { path, bytes } => {
                bytes.extend_from_slice(more);
                if bytes.len() > TAIL_BYTES {
                    if let Some(folder) = path.parent() {
                        std::fs::create_dir_all(folder)?;
                    }
                    let mut file =
                        File::options().write(true).create_new(true).mode(0o600).open(path)?;
                    file.write_all(bytes)?;
                    *self = Self::Saving { file, room: QUOTA - bytes.len() };
                }
            }
            Self::Saving { file, room } if more.len() <= *room => {
                file.write_all(more)?;
                *room -= more.len();
            }
            Self::Saving { file, room } => {
                file.write_all(&more[..*room])?;
                writeln!(file, "\n[Output past {} MiB was not saved.]", QUOTA >> 20)?;
                *self = Self::Ended(Saved::Capped);
            }
            Self::Ended(_) => {}
        }
        Ok(())
    }
}
