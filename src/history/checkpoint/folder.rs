//! Where checkpoints are stored.

use std::path::PathBuf;

use anyhow::Result;

use crate::history::objects::FolderLock;
use crate::store::Store;

pub fn all_stores(store: &Store) -> PathBuf {
    store.dir().join("history/checkpoints")
}

pub fn store_of(store: &Store, project: i64) -> PathBuf {
    all_stores(store).join(project.to_string())
}

/// Removes the project's store once its last snapshot has gone. Until then they share all of it.
pub fn compact(store: &Store, project: i64) -> Result<()> {
    let query = "SELECT 1 FROM checkpoints WHERE project = ?";
    if store.with(|database| database.prepare(query)?.exists([project]))? {
        return Ok(());
    }
    let folder = store_of(store, project);
    let _alone = FolderLock::exclusive(&folder)?;
    Ok(fs_err::remove_dir_all(&folder)?)
}

pub fn disk_use(store: &Store, project: i64) -> u64 {
    let packs = store_of(store, project).join("pack");
    let files = packs.read_dir().into_iter().flatten().flatten();
    files.filter_map(|file| file.metadata().ok()).map(|metadata| metadata.len()).sum()
}
