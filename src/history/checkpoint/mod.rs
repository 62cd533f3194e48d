//! Snapshots of a whole project, taken before commands run.
//!
//! Each project has an object store of packs. A checkpoint is one listing for each folder, so it shares all that is
//! unchanged with the one before it, and adds the rest as a single pack.

mod compact;
mod folder;
mod listing;
mod pack;
mod scan;
mod take;

pub(super) use compact::{compact, disk_use};
pub(super) use folder::{all_stores, store_of};
pub(super) use listing::{Item, read_listing};
