//! Starts a thread's commands, collects their output, and ends all that they start.
//!
//! ```text
//! daemon ─ launcher ─ keeper ─┃─ supervisor ─ runner ─ command
//!                     sandbox ┃
//! ```
//!
//! The supervisor holds the sandbox, so that a thread's commands share it. It forks a runner for
//! each command that runs at one time. The runner adopts the command's orphans, and so knows its
//! whole tree. `Shell` and `Command` are the daemon's handles on the two.

mod channel;
mod command;
mod follower;
mod oversight;
mod plain_text;
mod protocol;
mod redraw;
mod relay;
mod runner;
mod saved_output;
mod screen;
mod shell;
mod start;
mod supervisor;
mod tail;

pub use command::Command;
pub use oversight::Overseer;
pub use protocol::{CommandRequest, Exit, Invocation, Streams};
pub use shell::Shell;
pub use supervisor::supervise;
pub use tail::{Output, TAIL_BYTES};
