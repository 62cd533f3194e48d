//! Tells the user what a slow setup is doing.

use std::io::Write;

/// Goes to stderr, because stdout may be the MCP transport. A closed stderr is no reason to fail.
pub fn progress(step: &str) {
    let _ = writeln!(std::io::stderr(), "notioncode: {step}");
}
