//! What the index keeps of one file.

use std::ffi::OsStr;
use std::fs::Metadata;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;

use crate::fs::Stamp;

/// A project has many thousands of these, so each is small, and one allocation.
#[derive(Default)]
pub struct IndexedFile {
    name_then_signature: Box<[u8]>,
    signature_start: u8,
    /// Its lower half, which is enough to suspect that two names are one file.
    pub inode: u32,
    pub stamp: ShortStamp,
    /// Whether it is not UTF-8, or has a CR alone.
    pub is_irregular: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct ShortStamp(u16);

impl IndexedFile {
    /// One that is always searched. `None` if the name is over 255 bytes.
    pub fn unsigned(name: &OsStr) -> Option<Self> {
        let signature_start = name.len().try_into().ok()?;
        Some(Self {
            name_then_signature: name.as_bytes().into(),
            signature_start,
            ..Self::default()
        })
    }

    pub fn with_signature(self, signature: &[u8], text: &[u8], metadata: &Metadata) -> Self {
        let mut returns = memchr::memchr_iter(b'\r', text);
        let has_bare_return = returns.any(|index| text.get(index + 1) != Some(&b'\n'));
        Self {
            name_then_signature: [self.name().as_bytes(), signature].concat().into(),
            signature_start: self.signature_start,
            inode: metadata.ino() as u32,
            stamp: ShortStamp::of(metadata),
            is_irregular: has_bare_return || str::from_utf8(text).is_err(),
        }
    }

    pub fn name(&self) -> &OsStr {
        OsStr::from_bytes(&self.name_then_signature[..self.signature_start.into()])
    }

    pub fn signature(&self) -> Option<&[u8]> {
        Some(&self.name_then_signature[self.signature_start.into()..]).filter(|it| !it.is_empty())
    }

    /// With the allocator's share.
    pub fn memory(&self) -> usize {
        size_of::<Self>() + (self.name_then_signature.len() + 8).next_multiple_of(16).max(32)
    }
}

impl ShortStamp {
    pub fn of(metadata: &Metadata) -> Self {
        let mut hasher = DefaultHasher::new();
        Stamp::of(metadata).hash(&mut hasher);
        Self(hasher.finish() as u16)
    }
}
