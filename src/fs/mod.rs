//! The ways of reaching and recognising files that several parts share.

mod confined;
mod ignore_rules;
mod repository;
mod resolve;
mod stamp;

pub use confined::{ConfinedPath, read_entry};
pub use ignore_rules::IgnoreRules;
pub use repository::{Repository, git_directory, regular, work_tree_top};
pub use resolve::resolve;
pub use stamp::Stamp;
