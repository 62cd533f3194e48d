//! Reads from the disk what the index keeps of a file or a folder.

use std::fs::Metadata;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use encoding_rs::{Encoding, UTF_8};

use super::file::IndexedFile;
use super::signature::Signer;
use crate::fs::IgnoreRules;
use crate::linux::files::open_unless_mounted;
use crate::linux::has_writer;

/// A larger file would take the memory and time of thousands, and is seldom source.
const MAX_FILE_BYTES: u64 = 32 << 20;
/// An ignored folder of so few files, and no folders, is indexed all the same. Otherwise each
/// search would send ripgrep to every `__pycache__`, to learn that it is ignored.
const MAX_IGNORED_FILES: usize = 500;
const MAX_ENTRIES: usize = 100_000;

pub struct Listing {
    /// In the order of their names.
    pub files: Vec<PathBuf>,
    pub folders: Vec<PathBuf>,
    pub is_ignored: bool,
}

/// Good for one round of work: it does not see ignore files change.
pub struct Survey<'a> {
    /// Our state, whose locks a read of ours would release.
    private: &'a [PathBuf],
    rules: IgnoreRules,
    signer: Signer,
    /// The inodes of the files that were found to have several names.
    pub linked: Vec<u32>,
    pub text_bytes: u64,
}

impl<'a> Survey<'a> {
    pub fn new(root: &Path, private: &'a [PathBuf]) -> Self {
        let rules = IgnoreRules::new(root);
        Self { private, rules, signer: Signer::new(), linked: Vec::new(), text_bytes: 0 }
    }

    pub fn has_files(&mut self, root: &Path, wanted: usize) -> bool {
        let mut count = 0;
        let mut unvisited = vec![root.to_owned()];
        while count < wanted {
            let Some(folder) = unvisited.pop() else { return false };
            if let Some(listing) = self.list(&folder) {
                count += listing.files.len();
                unvisited.extend(listing.folders);
            }
        }
        true
    }

    /// `None` for a folder that is left to ripgrep.
    pub fn list(&mut self, folder: &Path) -> Option<Listing> {
        if self.private.iter().any(|private| private == folder) {
            return None;
        }
        let is_ignored = self.rules.is_ignored_folder(folder);
        let mut listing = Listing { files: Vec::new(), folders: Vec::new(), is_ignored };
        for entry in std::fs::read_dir(folder).ok()? {
            let entry = entry.ok()?;
            let kind = entry.file_type().ok()?;
            if kind.is_file() {
                listing.files.push(entry.path());
            } else if kind.is_dir() {
                listing.folders.push(entry.path());
            }
            let is_small = listing.folders.is_empty() && listing.files.len() <= MAX_IGNORED_FILES;
            let is_huge = listing.files.len() + listing.folders.len() > MAX_ENTRIES;
            if is_huge || is_ignored && !is_small {
                return None;
            }
        }
        listing.folders.retain(|folder| !is_never_searched(folder));
        listing.files.sort_unstable_by(|one, other| one.as_os_str().cmp(other.as_os_str()));
        Some(listing)
    }

    /// `None` if they need more memory than `room`.
    pub fn read_all(&mut self, paths: &[PathBuf], mut room: usize) -> Option<Vec<IndexedFile>> {
        let mut files = Vec::with_capacity(paths.len());
        for path in paths {
            let file = self.read(path)?;
            room = room.checked_sub(file.memory())?;
            files.push(file);
        }
        Some(files)
    }

    pub fn read(&mut self, path: &Path) -> Option<IndexedFile> {
        let file = IndexedFile::unsigned(path.file_name()?)?;
        let Some((text, metadata)) = self.trusted_text(path) else { return Some(file) };
        Some(file.with_signature(&self.signer.sign(&text), &text, &metadata))
    }

    /// `None` if the text could mislead, now or after a change that goes unreported.
    fn trusted_text(&mut self, path: &Path) -> Option<(Vec<u8>, Metadata)> {
        let file = open_unless_mounted(path).ok()?;
        let metadata = file.metadata().ok()?;
        if metadata.nlink() > 1 {
            self.linked.push(metadata.ino() as u32);
            return None;
        }
        // A program that has it open can write to it through a memory map.
        if !is_ordinary(&metadata) || has_writer(&file) != Some(false) {
            return None;
        }
        let mut text = Vec::with_capacity(metadata.len() as usize + 1);
        file.take(MAX_FILE_BYTES).read_to_end(&mut text).ok()?;
        self.text_bytes += metadata.len();
        // Ripgrep decodes UTF-16 before it searches.
        let is_decoded = Encoding::for_bom(&text).is_some_and(|(found, _)| found != UTF_8);
        (!is_decoded).then_some((text, metadata))
    }
}

/// Every search is told to skip these.
pub fn is_never_searched(folder: &Path) -> bool {
    folder.ends_with(".git")
}

/// Root's server can read a file that its worker cannot, which a search must get to report.
fn is_ordinary(metadata: &Metadata) -> bool {
    metadata.is_file() && metadata.len() < MAX_FILE_BYTES && metadata.mode() & libc::S_IRUSR != 0
}
