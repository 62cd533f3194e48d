//! What a model should know before it starts on a project, in a few kilobytes.
//!
//! This runs outside the sandbox, on files that a command may have planted. So it starts no
//! program, and reads the project only through [`ProjectFiles`].

mod building;
mod compose;
mod files;
mod git;
mod instructions;
mod section;
mod terms;
mod tree;

pub use compose::{BRIEF_BYTES, BriefRequest, compose};
pub use files::ProjectFiles;
pub use instructions::RootInstructions;
pub use terms::Leeway;
