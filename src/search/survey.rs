//! Reads from the disk what the index keeps of a file or a folder.

use std::ffi::OsStr;
use std::fs::Metadata;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use encoding_rs::{Encoding, UTF_8};
use nix::fcntl::OFlag;

use super::signature::Signer;
use crate::fs::IgnoreRules;
use crate::linux::files::open_direct;
use crate::linux::has_writer;

/// A larger file would take the memory and time of thousands, and is seldom source.
const MAX_FILE_BYTES: u64 = 32 << 20;
/// An ignored folder of so few files, and no folders, is indexed all the same. Otherwise each
/// search would send ripgrep to every `__pycache__`, to learn that it is ignored.
const MAX_IGNORED_FILES: usize = 500;

/// A project has many thousands of these, so each is one allocation.
pub struct IndexedFile {
    name_then_signature: Box<[u8]>,
    name_length: u16,
    /// Its lower half, which is enough to suspect that two names are one file.
    pub inode: u32,
    /// Whether it is not UTF-8, or has a CR alone.
    pub is_irregular: bool,
}

impl IndexedFile {
    pub fn name(&self) -> &OsStr {
        OsStr::from_bytes(&self.name_then_signature[..self.name_length.into()])
    }

    /// `None` for a file that is always searched.
    pub fn signature(&self) -> Option<&[u8]> {
        Some(&self.name_then_signature[self.name_length.into()..]).filter(|it| !it.is_empty())
    }

    /// With the allocator's share.
    pub fn memory(&self) -> usize {
        size_of::<Self>() + (self.name_then_signature.len() + 8).next_multiple_of(16).max(32)
    }
}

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
            if is_ignored && !is_small {
                return None;
            }
        }
        listing.folders.retain(|folder| !is_never_searched(folder));
        listing.files.sort_unstable_by(|one, other| one.as_os_str().cmp(other.as_os_str()));
        Some(listing)
    }

    pub fn read(&mut self, path: &Path) -> IndexedFile {
        let name = path.file_name().unwrap_or_default().as_bytes();
        let (inode, text) = self.trusted_text(path).unzip();
        let signature = text.as_ref().map(|text| self.signer.sign(text)).unwrap_or_default();
        IndexedFile {
            name_then_signature: [name, &signature].concat().into(),
            name_length: name.len() as u16,
            inode: inode.unwrap_or_default(),
            is_irregular: text.is_some_and(|text| is_irregular(&text)),
        }
    }

    /// With its inode. `None` if the text could mislead, now or after a change that goes unreported.
    fn trusted_text(&mut self, path: &Path) -> Option<(u32, Vec<u8>)> {
        let file = open_direct(path, OFlag::O_RDONLY).ok()?;
        let metadata = file.metadata().ok()?;
        let inode = metadata.ino() as u32;
        if metadata.nlink() > 1 {
            self.linked.push(inode);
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
        (!is_decoded).then_some((inode, text))
    }
}

fn is_irregular(text: &[u8]) -> bool {
    let mut returns = memchr::memchr_iter(b'\r', text);
    str::from_utf8(text).is_err() || returns.any(|index| text.get(index + 1) != Some(&b'\n'))
}

/// Every search is told to skip these.
pub fn is_never_searched(folder: &Path) -> bool {
    folder.ends_with(".git")
}

/// Root's server can read a file that its worker cannot, which a search must get to report.
fn is_ordinary(metadata: &Metadata) -> bool {
    metadata.is_file() && metadata.len() < MAX_FILE_BYTES && metadata.mode() & libc::S_IRUSR != 0
}
