//! Snapshots of a whole project, taken before commands run.
//!
//! Each project has an object store of packs. A checkpoint is one listing for each folder, so it shares all that is
//! unchanged with the one before it, and adds the rest as a single pack.

mod compact;
mod listing;
mod pack;
mod scan;
mod take;
mod tracked;

use std::path::PathBuf;

use crate::store::Store;

pub(super) use compact::{compact, disk_use};
pub(super) use listing::{Item, read_listing};
pub(super) use tracked::Tracked;

pub(super) fn all_stores(store: &Store) -> PathBuf {
    store.dir().join("history/checkpoints")
}

pub(super) fn store_of(store: &Store, project: i64) -> PathBuf {
    all_stores(store).join(project.to_string())
}
