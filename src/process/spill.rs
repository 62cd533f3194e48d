//! Saves a long output whole, up to a quota, in a file that only the user can read.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

/// A reply holds this much whole, so a shorter output needs no file.
const THRESHOLD: usize = 16 << 10;
const QUOTA: usize = 64 << 20;

pub enum Spill {
    Short { path: PathBuf, bytes: Vec<u8> },
    Saving { file: File, room: usize },
    Ended(String),
}

impl Spill {
    pub fn new(path: PathBuf) -> Self {
        Self::Short { path, bytes: Vec::new() }
    }

    pub fn save(&mut self, bytes: &[u8]) {
        if let Err(error) = self.try_save(bytes) {
            *self = Self::Ended(error.to_string());
        }
    }

    /// `None` when no file was needed.
    pub fn outcome(self) -> Option<String> {
        match self {
            Self::Short { .. } => None,
            Self::Saving { .. } => Some("complete".to_owned()),
            Self::Ended(cause) => Some(cause),
        }
    }

    fn try_save(&mut self, more: &[u8]) -> io::Result<()> {
        match self {
            Self::Short { path, bytes } => {
                bytes.extend_from_slice(more);
                if bytes.len() > THRESHOLD {
                    path.parent().map(std::fs::create_dir_all).transpose()?;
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
                *self = Self::Ended("capped".to_owned());
            }
            Self::Ended(_) => {}
        }
        Ok(())
    }
}
