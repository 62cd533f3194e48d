//! A folder as a checkpoint stores it. Git's trees would not do: they drop most mode bits, and empty folders.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use anyhow::{Context, Result};
use bytes::{Buf, BufMut};

use crate::history::objects::{ObjectId, Objects};
use crate::history::step::Version;

/// The stamp of a file that must be read again next time.
pub const NO_STAMP: u64 = 0;

/// One entry of a folder. A listing holds them sorted by name.
pub struct Item {
    pub name: OsString,
    /// For a folder, the id is that of its own listing.
    pub version: Version,
    /// A hash of what `stat` said. While it stays the same, so does the content.
    pub stamp: u64,
}

impl Item {
    pub fn encode(&self, listing: &mut Vec<u8>) {
        listing.put_u32(self.version.mode);
        listing.put_slice(&self.version.id);
        listing.put_u64(self.stamp);
        listing.put_u16(self.name.len() as u16);
        listing.put_slice(self.name.as_bytes());
    }

    fn decode(listing: &mut &[u8]) -> Result<Self, bytes::TryGetError> {
        let mut version = Version { mode: listing.try_get_u32()?, id: ObjectId::default() };
        listing.try_copy_to_slice(&mut version.id)?;
        let stamp = listing.try_get_u64()?;
        let mut name = vec![0; listing.try_get_u16()?.into()];
        listing.try_copy_to_slice(&mut name)?;
        Ok(Self { name: OsString::from_vec(name), version, stamp })
    }
}

pub fn read_listing(objects: &Objects, id: &ObjectId) -> Result<Vec<Item>> {
    let bytes = objects.read(id)?;
    let (mut rest, mut items) = (bytes.as_slice(), Vec::new());
    while !rest.is_empty() {
        items.push(Item::decode(&mut rest).context("a checkpoint's listing is damaged")?);
    }
    Ok(items)
}
