//! Writes a project's files for the tools, records every change, and takes changes back.
//!
//! A change is a list of steps, each from one version of a path to another. `command` records those
//! that a command makes. Those of a tool, an undo or a restore are compared with the disk by
//! `check`, saved and journalled by `transaction`, and only then carried out by `writer`, so a
//! failure or a kill can always be rolled back. Everything here blocks, except the locks of
//! [`Workspace`].

mod access;
mod change;
mod changed_paths;
mod check;
mod checkpoint;
mod command;
mod conflict;
mod contents;
mod current;
mod diff;
mod error;
mod found;
mod git_index;
mod git_path;
mod git_pause;
mod git_remark;
mod git_whole;
mod journal;
mod last_versions;
mod limits;
mod lock;
mod log;
mod net;
mod objects;
mod old_secrets;
mod operator;
mod overview;
mod points;
mod project;
mod prune;
mod record;
mod recovery;
mod restore;
mod reversal;
mod rollback;
mod schedule;
mod selection;
mod staged;
mod step;
mod sweep;
mod target;
#[cfg(test)]
mod tests;
mod threads;
mod transaction;
mod undo;
mod writer;

pub use change::{Change, FileChange, content_id};
pub use changed_paths::changed_paths;
pub use command::{CannotKeep, Changed, CommandRecord, is_cache};
pub use diff::{ChangeKind, ChangedFile, FileDiff};
pub use error::CommitError;
pub use limits::{CHANGE_LIMITS, ChangeLimits};
pub use lock::Lock;
pub use log::{Cursor, LogEntry};
pub use old_secrets::old_secrets;
pub use operator::{History, OPERATOR};
pub use project::{JobRef, STANDALONE_TURN, Workspace};
pub use prune::prune;
pub use record::Entry;
pub use recovery::{recover, recover_abandoned};
pub use reversal::{Reverted, Run};
pub use selection::Span;
pub use threads::{JobRecord, ThreadRecord};
