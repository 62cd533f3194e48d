//! What the programs of one claim may reach, and the environment that they get, as plain data.

mod caches;
mod grants;
mod reach;
mod session;
mod settings;
#[cfg(test)]
mod tests;
mod toolchains;
mod variables;

pub use reach::Confinement;
pub use variables::{storable_variables, unsandboxed_variables, user_variables};
