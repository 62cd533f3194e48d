//! A folder as a snapshot stores it.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use anyhow::{Context, Result};
use bytes::Buf;

use crate::history::objects::{ObjectId, Objects};
use crate::history::step::Version;

/// One entry of a folder. A listing holds them sorted by name.
pub struct Item {
    pub name: OsString,
    /// For a folder, the id is that of its own listing.
    pub version: Version,
}

impl Item {
    fn decode(listing: &mut &[u8]) -> Result<Self, bytes::TryGetError> {
        let mut version = Version { mode: listing.try_get_u32()?, id: ObjectId::default() };
        listing.try_copy_to_slice(&mut version.id)?;
        let _stamp = listing.try_get_u64()?;
        let mut name = vec![0; listing.try_get_u16()?.into()];
        listing.try_copy_to_slice(&mut name)?;
        Ok(Self { name: OsString::from_vec(name), version })
    }
}

pub fn read_listing(objects: &Objects, id: &ObjectId) -> Result<Vec<Item>> {
    let bytes = objects.read(id)?;
    let mut rest = bytes.as_slice();
    let mut items = Vec::new();
    while !rest.is_empty() {
        items.push(Item::decode(&mut rest).context("a checkpoint's listing is damaged")?);
    }
    Ok(items)
}
