//! The limits on one change by a file tool.

use serde::Serialize;

/// A worker is sent these, so that it can refuse a change before it has computed all of it.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ChangeLimits {
    pub files: usize,
    /// A larger file is no source file, and a change takes several times its size in memory.
    pub file_bytes: usize,
    /// Of the old contents together, and of the new. It keeps a change within one frame.
    pub total_bytes: usize,
}

pub const CHANGE_LIMITS: ChangeLimits =
    ChangeLimits { files: 500, file_bytes: 32 << 20, total_bytes: 48 << 20 };
