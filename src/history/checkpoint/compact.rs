//! Frees what only dropped checkpoints held, by copying the rest into one pack.

use std::fs::File;
use std::path::PathBuf;

use anyhow::Result;

use super::folder::store_of;
use super::listing::read_listing;
use super::pack::PackWriter;
use crate::history::objects::{FolderLock, ObjectId, Objects};
use crate::store::Store;

/// Only one may run at a time.
pub fn compact(store: &Store, project: i64) -> Result<()> {
    let folder = store_of(store, project);
    let mut pack = PackWriter::create(&folder, "compacting")?;
    let mut copy_all = || {
        let listings: Vec<ObjectId> = store.with(|database| {
            let mut listings =
                database.prepare("SELECT listing FROM checkpoints WHERE project = ?")?;
            listings.query_map([project], |row| row.get(0))?.collect()
        })?;
        let objects = Objects::open(&folder)?;
        listings
            .iter()
            .try_for_each(|listing| copy(&objects, listing, &mut pack))
            .map(|()| listings.len())
    };
    // The long copy holds up no command. The second only adds the checkpoints taken meanwhile.
    copy_all()?;
    let _alone = FolderLock::exclusive(&folder)?;
    if copy_all()? == 0 {
        return Ok(fs_err::remove_dir_all(&folder)?);
    }
    let kept = pack.finish()?;
    kept.iter().try_for_each(|path| File::open(path)?.sync_data())?;
    Ok(files(store, project)
        .iter()
        .filter(|path| !kept.contains(path))
        .try_for_each(fs_err::remove_file)?)
}

pub fn disk_use(store: &Store, project: i64) -> u64 {
    files(store, project)
        .iter()
        .filter_map(|path| path.metadata().ok())
        .map(|metadata| metadata.len())
        .sum()
}

fn files(store: &Store, project: i64) -> Vec<PathBuf> {
    store_of(store, project)
        .join("pack")
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .map(|file| file.path())
        .collect()
}

/// An object that a power cut lost is passed over, or it would keep the rest from ever being freed.
fn copy(objects: &Objects, listing: &ObjectId, pack: &mut PackWriter) -> Result<()> {
    if pack.contains(listing) || !objects.contains(listing) {
        return Ok(());
    }
    for item in read_listing(objects, listing)? {
        let id = item.version.id;
        if item.version.is_folder() {
            copy(objects, &id, pack)?;
        } else if !pack.contains(&id) && objects.contains(&id) {
            pack.add(id, &objects.read(&id)?)?;
        }
    }
    pack.add(*listing, &objects.read(listing)?)
}
