//! The files that the user's git, editor, shell or AI client runs or obeys by itself, outside any
//! sandbox. Only a person may let a file tool or a command change one.

mod aliases;
mod concern;
mod content;
mod git_config;
mod git_directory;
mod git_settings;
mod hard_links;
mod inspect;
mod names;
mod project;
#[cfg(test)]
mod tests;
mod tree;
mod watch;

pub use concern::{Concern, Group};
pub use git_directory::is_git_config;
pub use project::Protected;
pub use watch::{IsGranted, Watch};
