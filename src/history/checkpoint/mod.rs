//! Reads the snapshots of a whole project that release 0.1.0 took before commands. None is added.
//!
//! Each project has an object store of packs. A snapshot is one listing for each folder.

mod folder;
mod listing;
mod snapshot;

pub(super) use folder::{prune_snapshots, store_of};
pub(super) use snapshot::Snapshot;
