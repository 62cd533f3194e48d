//! The path of this binary, for a configuration that will start it later.

use std::path::PathBuf;

use anyhow::Result;

use super::terminal::one_line;

/// Folders in which `uvx` and `npx` keep what they run.
const RUNNER_CACHES: [&str; 2] = ["archive-v0", "_npx"];

pub fn own_path() -> Result<PathBuf> {
    let path = std::env::current_exe()?;
    if path.iter().any(|part| RUNNER_CACHES.iter().any(|name| part == *name)) {
        eprintln!(
            "notioncode: {} is in a cache, and this stops working when that is cleaned. Install \
             notioncode for good, for example with `uv tool install`, and run this again.",
            one_line(path.display())
        );
    }
    Ok(path)
}
