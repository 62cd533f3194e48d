//! Writes a project's files on behalf of the tools, keeps the record of it, and takes changes back.
//!
//! Every write, whether by a tool, an undo or a restore, is a list of steps from one version of a path to another.
//! `transaction` stores both versions and journals the steps before `writer` touches a file, so a failure or a kill
//! can always be rolled back. Everything here blocks, except [`Workspace::lock`] and [`Workspace::try_lock`].

mod change;
mod checkpoint;
mod diff;
mod error;
mod journal;
mod lock;
mod log;
mod objects;
mod place;
mod project;
mod protected;
mod prune;
mod record;
mod restore;
mod reversal;
mod step;
mod target;
#[cfg(test)]
mod tests;
mod transaction;
mod undo;
mod writer;

pub use change::{Change, FileChange, MAX_FILES};
pub use diff::{ChangeKind, FileDiff};
pub use error::CommitError;
pub use lock::Lock;
pub use log::{ChangedFile, Cursor, LogEntry};
pub use project::{JobRef, STANDALONE_TURN, Workspace};
pub use prune::prune;
pub use record::Entry;
pub use reversal::{History, Reverted, Run};
pub use transaction::recover;
pub use undo::UndoScope;
