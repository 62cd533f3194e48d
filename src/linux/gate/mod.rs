//! Stops each call with which a command would change a file or reach a peer, and asks a [`Judge`].
//!
//! A runner calls [`enter`], which binds it and all its descendants for good. At the other end of
//! the same socket the server calls [`Gate::serve`]. Once the server or its OS thread is gone, no
//! such call goes on.

mod alarm;
mod caller;
mod decode;
mod errand;
mod escort;
mod filter;
mod handshake;
mod listener;
mod naming;
mod probe;
mod process_calls;
mod ptrace;
mod resolve;
mod restart;
mod screening;
mod serve;
mod socket_calls;
mod stop;
#[cfg(test)]
pub mod testing;
#[cfg(test)]
mod tests;
mod tracer;
mod writers;

pub use handshake::enter;
pub use probe::{TRIAL_MODE, probe, trial};
pub use screening::{Screening, can_take_sockets};
pub use serve::{Gate, Judge, Verdict};
pub use stop::Way;
pub use writers::open_for_writing;
