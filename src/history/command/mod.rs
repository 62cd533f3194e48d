//! Keeps the old version of whatever a command is about to destroy, and records what it changed.
//!
//! While the command waits, `record` works out which paths a call touches, and `keeper` puts each
//! old version in the command's `spool`: a folder with a log. Nothing is hashed yet, and no row is
//! written. When the command ends or goes quiet, the log gets what `stat` says of each path then.
//! `storing` turns any spool that is no longer locked into steps and rows, so the spool of a server
//! that was killed takes the same way as any other.

mod budget;
mod bulk;
mod changed;
mod disk;
mod finished;
mod keeper;
mod other_names;
mod parting;
mod paths;
mod read_ahead;
mod record;
mod rows;
mod spool;
mod steps;
mod storing;
#[cfg(test)]
mod tests;
mod touch;
mod tracked;
mod zones;

pub use changed::Changed;
pub use keeper::CannotKeep;
pub(super) use other_names::other_names_of;
pub use record::CommandRecord;
pub(super) use storing::{await_stored, store_abandoned};
pub use zones::is_cache;
