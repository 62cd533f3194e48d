//! The reply budget.

pub mod budget;

pub use budget::{clip, fit};
