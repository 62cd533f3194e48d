//! The Bun worker, which runs upstream's tools.

pub mod frames;
