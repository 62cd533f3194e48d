//! How much one command may take, with all that it starts.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bounds {
    /// `None` is a share of what the machine has.
    pub memory_mebibytes: Option<u64>,
    /// OS threads count too, as they do for the kernel's own limits.
    pub processes: u64,
}
