//! Where snapshots are stored, and for how long.

use std::path::PathBuf;

use anyhow::Result;

use crate::history::objects::FolderLock;
use crate::store::Store;

fn all_stores(store: &Store) -> PathBuf {
    store.dir().join("history/checkpoints")
}

pub fn store_of(store: &Store, project: i64) -> PathBuf {
    all_stores(store).join(project.to_string())
}

/// Drops those from before `oldest`. A project's store goes with its last, since they share it.
pub fn prune_snapshots(store: &Store, oldest: i64) -> Result<()> {
    for entry in all_stores(store).read_dir().into_iter().flatten().flatten() {
        let name = entry.file_name();
        let Some(project) = name.to_str().and_then(|name| name.parse::<i64>().ok()) else {
            continue;
        };
        let has_any = store.with(|database| {
            let delete = "DELETE FROM checkpoints WHERE project = ? AND time < ?";
            database.execute(delete, (project, oldest))?;
            database.prepare("SELECT 1 FROM checkpoints WHERE project = ?")?.exists([project])
        })?;
        if !has_any {
            let _alone = FolderLock::exclusive(&entry.path())?;
            fs_err::remove_dir_all(entry.path())?;
        }
    }
    Ok(())
}
