//! The files that may be secret, as they were last read, and every value that they have held.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs::{File, Metadata};
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use jiff::Timestamp;

use super::names::{Secrecy, secrecy};
use super::values::{self, Secret};
use crate::fs::Stamp;

const MOST_FILES: usize = 1024;
pub const MOST_READ_BYTES: u64 = 256 << 10;
/// Of all values together. Those that came first stay.
const MOST_VALUE_BYTES: usize = 1 << 20;
const EXAMPLES: [&str; 3] = [".env.example", ".env.sample", ".env.template"];

#[derive(Default)]
pub struct SecretFiles {
    /// With no stamp, a file has to be read again.
    files: BTreeMap<PathBuf, Option<Stamp>>,
    /// The versions of secret files, oldest first, under whatever name they are now.
    pub identities: VecDeque<String>,
    /// A value stays secret when its file has changed or gone, since copies of it have not.
    pub values: BTreeSet<Secret>,
    value_bytes: usize,
}

impl SecretFiles {
    pub fn add(&mut self, paths: impl IntoIterator<Item = PathBuf>) {
        for path in paths {
            if self.files.len() < MOST_FILES {
                self.files.entry(path).or_default();
            }
        }
    }

    /// Costs one `stat` for each file.
    pub fn are_current(&self) -> bool {
        self.files.iter().all(|(path, stamp)| stamp.is_some() && *stamp == stamp_of(path))
    }

    pub fn reload(&mut self) {
        for (path, last) in std::mem::take(&mut self.files) {
            let Some(stamp) = stamp_of(&path) else { continue };
            if last != Some(stamp) {
                self.read(&path);
            }
            self.files.insert(path, stamp.is_settled_at(Timestamp::now()).then_some(stamp));
        }
    }

    /// Learns the values of a file with a secret's name, and says whether it is secret.
    pub fn read(&mut self, path: &Path) -> bool {
        let Some((metadata, text)) = secrecy(path).and_then(|_| read_text(path)) else {
            return false;
        };
        let is_secret = self.learn_version(path, &text);
        let identity = identity(&metadata);
        if is_secret && !self.identities.contains(&identity) {
            self.identities.push_back(identity);
            self.identities.drain(..self.identities.len().saturating_sub(MOST_FILES));
        }
        is_secret
    }

    /// Says whether the file is secret when it holds this text.
    pub fn learn_version(&mut self, path: &Path, text: &str) -> bool {
        let example = EXAMPLES.iter().find_map(|name| read_text(&path.with_file_name(name)));
        self.learn_file(path, text, &example.map(|(_, text)| text).unwrap_or_default())
    }

    /// Says whether a file with this name and text is secret. A mere setting that `example` has
    /// too is no secret.
    pub fn learn_file(&mut self, path: &Path, text: &str, example: &str) -> bool {
        let Some(secrecy) = secrecy(path) else { return false };
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let mut secrets = values::of_file(&name, text);
        let is_shared = |secret: &Secret| example.contains(&(secret.lead.clone() + &secret.value));
        secrets.retain(|secret| {
            secret.is_credential || (secrecy == Secrecy::Certain && !is_shared(secret))
        });
        let is_secret = secrecy == Secrecy::Certain || !secrets.is_empty();
        self.learn(secrets);
        is_secret
    }

    pub fn learn(&mut self, secrets: impl IntoIterator<Item = Secret>) {
        for secret in secrets.into_iter().filter(|secret| !secret.value.is_empty()) {
            let bytes = secret.lead.len() + secret.value.len();
            if self.value_bytes + bytes <= MOST_VALUE_BYTES && self.values.insert(secret) {
                self.value_bytes += bytes;
            }
        }
    }
}

/// The same under each name of one version of a file. The worker spells it the same way.
pub fn identity(metadata: &Metadata) -> String {
    let Stamp { inode, size, modified, .. } = Stamp::of(metadata);
    format!("{inode}:{size}:{modified}")
}

fn stamp_of(path: &Path) -> Option<Stamp> {
    let metadata = path.metadata().or_else(|_| path.symlink_metadata());
    metadata.ok().as_ref().map(Stamp::of)
}

fn read_text(path: &Path) -> Option<(Metadata, String)> {
    // Opening a FIFO would take what a password manager means for another reader.
    path.metadata().ok().filter(Metadata::is_file)?;
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok()?;
    let metadata = file.metadata().ok()?;
    let mut bytes = Vec::new();
    file.take(MOST_READ_BYTES).read_to_end(&mut bytes).ok()?;
    Some((metadata, encoding_rs::UTF_8.decode(&bytes).0.into_owned()))
}
