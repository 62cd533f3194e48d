//! Writes a project's files on behalf of the tools, keeps the record of it, and takes changes back.
//!
//! Every write, whether by a tool, an undo or a restore, is a list of steps from one version of a path to another.
//! `transaction` stores both versions and journals the steps before `writer` touches a file, so a failure or a kill
//! can always be rolled back. Everything here blocks, except [`Workspace::lock`] and [`Workspace::try_lock`].

mod change;
mod checkpoint;
mod command;
mod diff;
mod error;
mod found;
mod git_index;
mod journal;
mod limits;
mod lock;
mod log;
mod objects;
mod project;
mod prune;
mod record;
mod recovery;
mod restore;
mod reversal;
mod rollback;
mod step;
mod sweep;
mod target;
#[cfg(test)]
mod tests;
mod transaction;
mod undo;
mod writer;

pub use change::{Change, FileChange};
pub use command::{CannotKeep, Changed, CommandRecord, Finished};
pub use diff::{ChangeKind, ChangedFile, FileDiff};
pub use error::CommitError;
pub use limits::{CHANGE_LIMITS, ChangeLimits};
pub use lock::Lock;
pub use log::{Cursor, LogEntry};
pub use project::{JobRef, STANDALONE_TURN, Workspace};
pub use prune::prune;
pub use record::Entry;
pub use recovery::recover;
pub use reversal::{History, Reverted, Run};
pub use undo::UndoScope;
