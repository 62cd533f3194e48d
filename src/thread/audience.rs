//! Whom a job's result is for, where that decides what the job does.

use super::briefing::BriefFor;
use crate::tools::Page;

#[derive(Clone, Copy, Debug)]
pub struct Audience {
    /// A process's output can be read only once, so no more is taken than this holds.
    pub page: Page,
    pub brief: BriefFor,
}

impl Default for Audience {
    fn default() -> Self {
        Self { page: Page { bytes: usize::MAX, lines: None }, brief: BriefFor::Client }
    }
}
