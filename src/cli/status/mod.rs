//! The commands that look at the running daemon, and stop it.

mod show;
mod stop;

pub use show::Show;
pub use stop::Stop;
