//! The commands that let chats open a project by name, and take that back.

mod offer;
mod screen;
mod unshare;

pub use offer::Share;
pub use unshare::Unshare;
