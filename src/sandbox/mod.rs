//! What a thread's programs may reach, as plain data, and starting them so confined.

mod home;
mod launch;
mod project;
mod settings;
mod shield;

pub use home::{Home, clean_up, remove_tree};
pub use launch::{Worker, spawn};
pub use project::{Project, toolchain_variables};
pub use settings::Sandbox;
pub use shield::{Mark, Shield};
