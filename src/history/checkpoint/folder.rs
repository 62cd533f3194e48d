//! Where checkpoints are stored.

use std::path::PathBuf;

use crate::store::Store;

pub fn all_stores(store: &Store) -> PathBuf {
    store.dir().join("history/checkpoints")
}

pub fn store_of(store: &Store, project: i64) -> PathBuf {
    all_stores(store).join(project.to_string())
}
