//! The commands that look at the running daemon, and stop it.

mod show;
mod stop;

pub use show::ShowStatus;
pub use stop::StopDaemon;
