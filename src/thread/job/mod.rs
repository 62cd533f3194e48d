//! A job is one tool call: its states, the table that moves it through them, and how others see it.

mod handle;
mod state;
mod table;
#[cfg(test)]
mod tests;
mod view;

pub use handle::Job;
pub use state::{CANCEL_GRACE, WorkReport};
pub use table::{JobChange, JobTable, Observer};
pub use view::{
    Addressee, Answer, Decision, JobStatus, JobView, PermissionRequest, Progress, Question, Reply,
    UNSANDBOXED,
};
