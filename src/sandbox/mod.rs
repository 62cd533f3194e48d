//! What a thread's programs may reach, as plain data, and starting them so confined.

mod confinement;
mod home;
mod launch;
mod modes;
mod process_tree;
mod settings;

pub use confinement::{Confinement, storable_variables, unsandboxed_variables, user_variables};
pub use home::{Home, clean_up, remove_tree};
pub use launch::Launch;
pub use modes::ModeGuard;
pub use process_tree::{Lifespan, ProcessTree};
pub use settings::SandboxSettings;
