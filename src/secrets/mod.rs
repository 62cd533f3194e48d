//! Which files are secret, what values they hold, and masking those values in all that leaves.
//!
//! `names` is the one definition of a secret file, and `values` of a secret value. `search` finds
//! a project's files, and `project` keeps a [`Mask`] of their values current.

mod diffs;
mod files;
mod mask;
mod names;
mod project;
mod search;
mod stream;
#[cfg(test)]
mod tests;
mod values;

pub use files::MOST_READ_BYTES;
pub use mask::Mask;
pub use names::{SECRET_NAMES, SecretNames, secrecy};
pub use project::Secrets;
pub use stream::MaskedStream;
