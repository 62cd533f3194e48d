//! Which runtime is wanted, and where.

use std::path::PathBuf;

#[derive(Debug, Clone)]
pub struct Location {
    /// Holds one runtime for each digest of lock, adapter and linker, or is a source checkout of
    /// OpenCode.
    pub dir: PathBuf,
    /// Another Bun of the pinned version.
    pub bun: Option<PathBuf>,
    pub link: Linking,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Linking {
    /// Only what the adapter can reach, as bytecode.
    Sliced,
    /// No statement dropped and no bytecode, to show that slicing changes nothing.
    Plain,
}
