//! The commands that get a client connected.

mod completions;
mod connect;
mod doctor;
mod oauth;
pub mod recipes;
pub mod sign_ins;

pub use completions::Completions;
pub use connect::Connect;
pub use doctor::Doctor;
pub use oauth::Oauth;
