//! Projects that chats may open by name, and the chats that have. `docs/sharing.md` describes it.
//!
//! The daemon holds their claims itself. A chat is one turn that outlasts its thread and the
//! daemon: each call wakes it, and nothing is ever run again on its behalf.

mod chats;
mod housekeeping;
mod offer;
mod presence;
mod records;
mod shares;
mod table;
mod watching;
mod worktree;
mod worktree_guard;
mod worktree_work;

pub use chats::OpenedChat;
pub use offer::{ShareOffer, ShareStatus};
pub use presence::Presence;
pub use records::ShareRecords;
pub use shares::Shares;
pub use worktree::{KeptWorktree, Worktree};
