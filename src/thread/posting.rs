//! The terms under which a sandbox works.

use crate::config::Rules;
use crate::sandbox::{Confinement, SandboxSettings};

/// What a sandbox is started for. A call with another posting gets new sandboxes, while the jobs
/// and processes of the old ones run on.
#[derive(Debug)]
pub struct Posting {
    pub confinement: Confinement,
    pub rules: Rules,
}

impl Posting {
    pub fn holds_under(&self, sandbox: &SandboxSettings) -> bool {
        self.confinement.settings == *sandbox && self.confinement.is_current()
    }
}
